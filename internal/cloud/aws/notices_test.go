package aws

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/cloudtest"
	"github.com/spotd-project/spotd/internal/ec2sim"
	"github.com/spotd-project/spotd/internal/expect"
)

func TestNotices(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		_ = cloudtest.Failure(t, r.account.Notices(t.Context(), "spotd-events", nil), cloud.Refused)

		client := sqs.NewFromConfig(r.config)
		url := expect.Must(client.CreateQueue(t.Context(), &sqs.CreateQueueInput{QueueName: new("spotd-events")})).QueueUrl
		for _, junk := range []string{"junk", "{}", `{"source": "aws.ec2", "detail-type": "EC2 Instance Rebalance Recommendation", "detail": 7}`} {
			expect.Must(client.SendMessage(t.Context(), &sqs.SendMessageInput{QueueUrl: url, MessageBody: &junk}))
		}
		r.Launch(cloudtest.Simple(spotInstance, 1))
		id := r.Live()[0]
		r.Sim.AddFault(ec2sim.Fault{Action: "ReceiveMessage", Status: 500, Count: 2 * maxAttempts})

		ctx, stop := context.WithCancel(t.Context())
		var mu sync.Mutex
		kinds := map[cloud.NoticeKind]int{}
		done := make(chan error)
		go func() {
			done <- r.account.Notices(ctx, *url, func(_ context.Context, notices []cloud.Notice) []cloud.Notice {
				mu.Lock()
				defer mu.Unlock()
				for _, n := range notices {
					expect.Equal(t, "subject", []string{n.Region, n.InstanceID}, []string{"us-east-1", id})
					kinds[n.Kind]++
				}
				return nil
			})
		}()
		time.Sleep(time.Minute)
		expect.NoError(t, r.Sim.Rebalance(id))
		expect.NoError(t, r.Sim.Interrupt(id, time.Hour))
		time.Sleep(2 * time.Minute)
		synctest.Wait()
		stop()
		expect.NoError(t, <-done)

		expect.Equal(t, "kinds", slices.Sorted(maps.Keys(kinds)), []cloud.NoticeKind{cloud.NoticeStateChange, cloud.NoticeInterruption, cloud.NoticeRebalance})
		expect.Equal(t, "warnings", kinds[cloud.NoticeInterruption], 1)
		time.Sleep(time.Minute)
		expect.Equal(t, "messages left", len(expect.Must(client.ReceiveMessage(t.Context(), &sqs.ReceiveMessageInput{QueueUrl: url})).Messages), 0)
	})
}

func TestMessageIsDeletedOnlyOnceDelivered(t *testing.T) {
	simulate(t, ec2sim.Instant, func(t *testing.T, r *testRegion) {
		client := sqs.NewFromConfig(r.config)
		url := expect.Must(client.CreateQueue(t.Context(), &sqs.CreateQueueInput{QueueName: new("notices")})).QueueUrl
		send := func(id string) {
			body := `{"source": "aws.ec2", "detail-type": "EC2 Instance Rebalance Recommendation", "detail": {"instance-id": "` + id + `"}}`
			expect.Must(client.SendMessage(t.Context(), &sqs.SendMessageInput{QueueUrl: url, MessageBody: &body}))
		}
		var mu sync.Mutex
		deliveries := map[string]int{}
		count := func(id string) int {
			mu.Lock()
			defer mu.Unlock()
			deliveries[id]++
			return deliveries[id]
		}
		want := func(when string, counts map[string]int) {
			synctest.Wait()
			mu.Lock()
			defer mu.Unlock()
			expect.Equal(t, "deliveries "+when, deliveries, counts)
		}
		send("kept")
		send("stored")
		go func() {
			_ = r.account.Notices(t.Context(), *url, func(ctx context.Context, notices []cloud.Notice) []cloud.Notice {
				return slices.DeleteFunc(notices, func(n cloud.Notice) (stored bool) {
					first := count(n.InstanceID) == 1
					if first && n.InstanceID == "slow" {
						<-ctx.Done()
					}
					return !first || n.InstanceID != "kept" && n.InstanceID != "slow"
				})
			})
		}()
		want("at first", map[string]int{"kept": 1, "stored": 1})
		send("slow")
		synctest.Wait()
		send("behind")
		want("during a slow one", map[string]int{"kept": 1, "stored": 1, "slow": 1, "behind": 1})
		time.Sleep(4 * time.Minute)
		want("in the end", map[string]int{"kept": 2, "stored": 1, "slow": 2, "behind": 1})
	})
}
