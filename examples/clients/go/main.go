// This client creates a request, scales it to 0, and watches it until it is deleted.
package main

import (
	"context"
	"fmt"
	"log"

	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/spotd-project/spotd/client"
	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

const name = "example-go"

func main() {
	log.SetFlags(0)
	ctx := context.Background()
	spotd, err := client.Dial("") // SPOTD_ADDR, or the usual sockets
	check(err)
	defer spotd.Close()

	create := func(capacity int32) (*spotdv1.SpotRequest, error) {
		spec := &spotdv1.Spec{
			Capacity:      &capacity,
			InstanceTypes: []string{"m5.large"},
			Launch:        &spotdv1.Launch{Image: new("ami-00000000000000001")},
		}
		return spotd.CreateSpotRequest(ctx, &spotdv1.CreateSpotRequestRequest{SpotRequest: &spotdv1.SpotRequest{Name: name, Spec: spec}})
	}
	wait := func(request *spotdv1.SpotRequest, err error) {
		check(err)
		outcomes, err := spotd.Wait(ctx, []client.Goal{client.Ready(request)}, nil)
		check(err)
		fmt.Println("ready:", outcomes[0].Request.GetStatus().GetReadyCapacity())
	}

	// A refusal lists each fault by its field.
	_, err = create(-1)
	for _, fault := range client.Violations(err) {
		fmt.Printf("refused: %s: %s\n", fault.Field, fault.Description)
	}

	// Take a cursor before the first change, so that no event is missed.
	watch := &spotdv1.WatchRequest{Names: []string{name}}
	for update, err := range spotd.Watch(ctx, watch) {
		check(err)
		if update.Snapshot != nil {
			watch.Cursor = update.Cursor
			break
		}
	}
	wait(create(2))

	// The mask names what changes. The rest of the spec stays.
	scale := &spotdv1.UpdateSpotRequestRequest{
		SpotRequest: &spotdv1.SpotRequest{Name: name, Spec: &spotdv1.Spec{Capacity: new(int32(0))}},
		UpdateMask:  &fieldmaskpb.FieldMask{Paths: []string{"spec.capacity"}},
	}
	wait(spotd.UpdateSpotRequest(ctx, scale))

	// The same update again changes nothing, so its wait ends at once.
	wait(spotd.UpdateSpotRequest(ctx, scale))

	// Watch resumes by itself after a restart of the daemon.
	for update, err := range spotd.Watch(ctx, watch) {
		check(err)
		if update.Outage != nil {
			log.Print("spotd is away; resuming")
		}
		for _, event := range update.Events {
			fmt.Println("event", event.GetSequence(), event.GetMessage())
			if event.GetType() == spotdv1.EventType_EVENT_TYPE_DELETED {
				return
			}
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
