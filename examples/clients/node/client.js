// Creates a request, scales it to 0, and watches it until it is deleted.
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";
import googleProtos from "google-proto-files";

const name = "example-node";

const protos = protoLoader.loadSync(
  ["spotd/v1/service.proto", "google/rpc/status.proto", "google/rpc/error_details.proto"],
  {
    includeDirs: [fileURLToPath(new URL("../../../proto", import.meta.url)), googleProtos.getProtoPath("..")],
    longs: Number,
    enums: String,
    defaults: true,
  },
);
const { SpotRequestService } = grpc.loadPackageDefinition(protos).spotd.v1;
const spotd = new SpotRequestService(process.env.SPOTD_ADDR, grpc.credentials.createInsecure());
const call = (method, request) => promisify(spotd[method]).call(spotd, request);

function create(capacity) {
  const spec = { capacity, instanceTypes: ["m5.large"], launch: { image: "ami-00000000000000001" } };
  return call("CreateSpotRequest", { spotRequest: { name, spec } });
}

// Prints each event after the cursor once, through restarts of the daemon, until one meets done.
let cursor = "";
async function follow(done) {
  for (;;) {
    const stream = spotd.Watch({ names: [name], cursor });
    try {
      for await (const response of stream) {
        for (const event of response.events) {
          console.log(`event ${event.sequence} ${event.message}`);
          cursor = event.cursor;
          if (done(event)) return event;
        }
        cursor = response.cursor;
      }
    } catch (error) {
      if (error.code !== grpc.status.UNAVAILABLE) throw error;
    } finally {
      stream.cancel();
    }
    console.error("spotd is away; resuming");
    await sleep(1000);
  }
}

async function wait(request) {
  const isReady = ({ status }) => status?.observedGeneration >= request.generation && status.phase === "Ready";
  // The reply comes first, because an update that changes nothing causes no event.
  const { status } = isReady(request) ? request : await follow(isReady);
  console.log(`ready: ${status.readyCapacity}`);
}

// A refusal lists each fault by its field.
try {
  await create(-1);
} catch (error) {
  if (error.code !== grpc.status.INVALID_ARGUMENT) throw error;
  const { details } = protos["google.rpc.Status"].deserialize(error.metadata.get("grpc-status-details-bin")[0]);
  const bad = details.find((detail) => detail.type_url.endsWith("/google.rpc.BadRequest"));
  for (const fault of protos["google.rpc.BadRequest"].deserialize(bad.value).fieldViolations) {
    console.log(`refused: ${fault.field}: ${fault.description}`);
  }
}

// Take a cursor before the first change, so that no event is missed.
const snapshot = spotd.Watch({ names: [name] });
({ cursor } = await snapshot.find((response) => response.synced));
snapshot.cancel();
await wait(await create(2));

// The mask names what changes. The rest of the spec stays.
const scale = { spotRequest: { name, spec: { capacity: 0 } }, updateMask: { paths: ["spec.capacity"] } };
await wait(await call("UpdateSpotRequest", scale));

// The same update again changes nothing, so its wait ends at once.
await wait(await call("UpdateSpotRequest", scale));

await follow((event) => event.type === "EVENT_TYPE_DELETED");
spotd.close();
