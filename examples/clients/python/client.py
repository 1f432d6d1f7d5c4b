"""Creates a request, scales it to 0, and watches it until it is deleted."""

import itertools
import os
import sys
import time

import grpc
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from spotd.v1 import event_pb2, request_pb2, service_pb2, service_pb2_grpc

NAME = "example-python"

# Left alone, some versions make the authority from the socket's path.
channel = grpc.insecure_channel(os.environ["SPOTD_ADDR"], [("grpc.default_authority", "localhost")])
spotd = service_pb2_grpc.SpotRequestServiceStub(channel)


def create(capacity):
    spec = {"capacity": capacity, "instance_types": ["m5.large"], "launch": {"image": "ami-00000000000000001"}}
    return spotd.CreateSpotRequest(service_pb2.CreateSpotRequestRequest(spot_request={"name": NAME, "spec": spec}))


def watch(cursor):
    """Prints and yields each event after the cursor once, through restarts of the daemon."""
    while True:
        try:
            for response in spotd.Watch(service_pb2.WatchRequest(names=[NAME], cursor=cursor)):
                for event in response.events:
                    print("event", event.sequence, event.message, flush=True)
                    yield event
                cursor = response.cursor
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise
        print("spotd is away; resuming", file=sys.stderr)
        time.sleep(1)


def wait(events, request):
    # The reply comes first, because an update that changes nothing causes no event.
    for status in itertools.chain([request.status], (event.status for event in events)):
        if status.observed_generation >= request.generation and status.phase == request_pb2.Status.Ready:
            print(f"ready: {status.ready_capacity:g}", flush=True)
            return


# A refusal lists each fault by its field.
try:
    create(-1)
except grpc.RpcError as error:
    if error.code() != grpc.StatusCode.INVALID_ARGUMENT:
        raise
    for detail in rpc_status.from_call(error).details:
        bad = error_details_pb2.BadRequest()
        if detail.Unpack(bad):
            for fault in bad.field_violations:
                print(f"refused: {fault.field}: {fault.description}")

# Take a cursor before the first change, so that no event is missed.
events = watch(next(r.cursor for r in spotd.Watch(service_pb2.WatchRequest(names=[NAME])) if r.synced))
wait(events, create(2))

# The mask names what changes. The rest of the spec stays.
scale = service_pb2.UpdateSpotRequestRequest(
    spot_request={"name": NAME, "spec": {"capacity": 0}},
    update_mask={"paths": ["spec.capacity"]},
)
wait(events, spotd.UpdateSpotRequest(scale))

# The same update again changes nothing, so its wait ends at once.
wait(events, spotd.UpdateSpotRequest(scale))

for event in events:
    if event.type == event_pb2.EVENT_TYPE_DELETED:
        break
