package aws

import (
	"context"
	"encoding/json"
	"regexp"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
)

// transitionTime finds the time in a reason such as "Service initiated (2050-01-31 09:00:00 GMT)".
var transitionTime = regexp.MustCompile(`\((\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (?:GMT|UTC)\)`)

// stopTime returns the time in the reason for an instance's last change of state. It is zero if there is none.
func stopTime(reason string) time.Time {
	match := transitionTime.FindStringSubmatch(reason)
	if match == nil {
		return time.Time{}
	}
	at, _ := time.Parse(time.DateTime, match[1])
	return at
}

// readRuns returns, for each fleet whose history can be read now, what that says of its instances.
func readRuns(ctx context.Context, a *api, fleets []string) (all map[string]map[string]cloud.Run) {
	var mu sync.Mutex
	_ = forEach(withinHistoryLimits(a, fleets), func(fleet string) error {
		runs := map[string]cloud.Run{}
		_, err := readHistory(ctx, a, fleet, time.Now().Add(-historyRetention), func(at time.Time, _ string, event types.EventInformation) {
			id := aws.ToString(event.InstanceId)
			switch run := runs[id]; aws.ToString(event.EventSubType) {
			case "launched":
				if at.After(run.Start) {
					runs[id] = launchOf(at, run.End, aws.ToString(event.EventDescription))
				}
			case "terminated":
				run.End = at
				runs[id] = run
			}
		})
		if mu.Lock(); err == nil {
			conv.Put(&all, fleet, runs)
		}
		mu.Unlock()
		return nil // history is optional
	})
	return all
}

// launchOf reads the record of a launch. What its description lacks stays empty, and so has no price.
func launchOf(at, end time.Time, description string) cloud.Run {
	var launch struct{ InstanceType, AvailabilityZone, ProductDescription string }
	_ = json.Unmarshal([]byte(description), &launch)
	product := cloud.Product{Type: launch.InstanceType, Platform: platformOf(&launch.ProductDescription, "")}
	return cloud.Run{Product: product, Zone: launch.AvailabilityZone, Start: at, End: end}
}
