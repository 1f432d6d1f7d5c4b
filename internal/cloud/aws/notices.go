package aws

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/url"
	"regexp"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/spotd-project/spotd/internal/cloud"
)

const (
	queueWaitSeconds = 20
	queueBatch       = 10
	minQueueBackoff  = time.Second
	maxQueueBackoff  = time.Minute
)

var queueHost = regexp.MustCompile(`(?:^|\.)sqs(?:-fips)?\.([a-z0-9-]+)\.`)

// Notices hands EC2's events from an SQS queue to deliver until ctx ends, and
// then returns nil. It deletes every message that it has read, whether or not
// it was a notice. It outlasts all failures but a malformed URL.
func (a *Account) Notices(ctx context.Context, queueURL string, deliver func([]cloud.Notice)) error {
	u, err := url.Parse(queueURL)
	if err != nil || u.Host == "" {
		return cloud.Refusef("%q is not the URL of a queue, such as https://sqs.us-east-1.amazonaws.com/123456789012/spotd-events", queueURL)
	}
	region := a.DefaultRegion()
	if m := queueHost.FindStringSubmatch(u.Host); m != nil {
		region = m[1]
	}
	q := &queue{url: queueURL, region: region, sqs: sqs.NewFromConfig(a.Client(region).config)}
	backoff := minQueueBackoff
	for ctx.Err() == nil {
		if err := q.poll(ctx, deliver); err == nil {
			backoff = minQueueBackoff
		} else if ctx.Err() == nil {
			slog.WarnContext(ctx, "cannot use the events queue; polling still sees interruptions", "queue", queueURL, "error", plain(err))
			sleep(ctx, jitter(backoff))
			backoff = min(2*backoff, maxQueueBackoff)
		}
	}
	return nil
}

type queue struct {
	url, region string
	sqs         *sqs.Client
}

func (q *queue) poll(ctx context.Context, deliver func([]cloud.Notice)) error {
	out, err := q.sqs.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: &q.url, MaxNumberOfMessages: queueBatch, WaitTimeSeconds: queueWaitSeconds})
	if err != nil || len(out.Messages) == 0 {
		return err
	}
	var notices []cloud.Notice
	read := &sqs.DeleteMessageBatchInput{QueueUrl: &q.url}
	for i, m := range out.Messages {
		if notice, ok := parseNotice(aws.ToString(m.Body), q.region); ok {
			notices = append(notices, notice)
		}
		read.Entries = append(read.Entries, sqstypes.DeleteMessageBatchRequestEntry{Id: new(strconv.Itoa(i)), ReceiptHandle: m.ReceiptHandle})
	}
	if len(notices) > 0 {
		deliver(notices)
	}
	// A message that escapes deletion comes again, which does no harm.
	_, err = q.sqs.DeleteMessageBatch(ctx, read)
	return err
}

var noticeKinds = map[string]cloud.NoticeKind{
	"EC2 Instance State-change Notification": cloud.NoticeStateChange,
	"EC2 Spot Instance Interruption Warning": cloud.NoticeInterruption,
	"EC2 Instance Rebalance Recommendation":  cloud.NoticeRebalance,
}

func parseNotice(body, region string) (cloud.Notice, bool) {
	event := struct {
		Source string    `json:"source"`
		Type   string    `json:"detail-type"`
		Region string    `json:"region"`
		Time   time.Time `json:"time"`
		Detail struct {
			InstanceID string `json:"instance-id"`
		} `json:"detail"`
	}{Region: region, Time: time.Now()}
	err := json.Unmarshal([]byte(body), &event)
	kind, known := noticeKinds[event.Type]
	notice := cloud.Notice{Region: event.Region, InstanceID: event.Detail.InstanceID, Kind: kind, At: event.Time}
	return notice, err == nil && known && event.Source == "aws.ec2" && notice.InstanceID != ""
}
