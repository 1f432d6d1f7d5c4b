package aws

import (
	"regexp"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
)

// warningPeriod is how long before an interruption EC2 warns of it.
const warningPeriod = 2 * time.Minute

var (
	// warningCodes precede an interruption. EC2 shows those that sound final while the instance still runs.
	warningCodes = []string{
		"marked-for-termination", "marked-for-stop", "marked-for-stop-by-experiment", "marked-for-hibernation",
		"instance-terminated-no-capacity", "instance-terminated-capacity-oversubscribed", "instance-terminated-by-experiment",
	}
	// threatCodes are all that say that EC2 has taken an instance, or was about to.
	threatCodes = append([]string{"instance-terminated-by-price"}, warningCodes...)
	// downCode matches the status of a request whose instance has stopped or ended.
	downCode = regexp.MustCompile(`^(spot-)?instance-(terminated|stopped|hibernated)-`)
	// reclaimedCode matches the status of a request whose instance EC2 has taken.
	reclaimedCode = regexp.MustCompile(`^instance-(terminated|stopped|hibernated)-(no-capacity|by-price|capacity-oversubscribed|by-experiment)$`)
	// normalCodes are the status codes of requests that are not in trouble.
	normalCodes = anyOf("^$", "^pending-(evaluation|fulfillment)$", "^fulfilled$", "^marked-for-", "-by-(user|service|experiment|schedule)$", "^not-scheduled-yet$", "^schedule-expired$", "canceled")
)

func spotRequestGroup(s *types.SpotInstanceRequest) *Group {
	status := conv.OrZero(s.Status)
	g := &cloud.Group{
		ID:           aws.ToString(s.SpotInstanceRequestId),
		StateName:    string(s.State),
		StatusCode:   aws.ToString(status.Code),
		StatusTime:   aws.ToTime(status.UpdateTime),
		InstanceID:   aws.ToString(s.InstanceId),
		Tags:         TagMap(s.Tags),
		InstanceDown: downCode.MatchString(aws.ToString(status.Code)),
		Reclaimed:    reclaimedCode.MatchString(aws.ToString(status.Code)),
		OneTime:      s.Type != types.SpotInstanceTypePersistent,
		Interruption: conv.FromWord[spotdv1.InterruptionBehavior](string(s.InstanceInterruptionBehavior)),
		TroubleRead:  true,
	}
	switch s.State {
	case types.SpotInstanceStateOpen, types.SpotInstanceStateActive, types.SpotInstanceStateDisabled:
		g.State = cloud.GroupActive
	case types.SpotInstanceStateCancelled:
		g.State = cloud.GroupEnded
	case types.SpotInstanceStateClosed:
		g.State = cloud.GroupEnded
		// EC2 closes a request that it has given up on, and a one-time one whose instance has gone.
		if !normalCodes.MatchString(g.StatusCode) && !lossPrefix.MatchString(g.StatusCode) && (g.InstanceID == "" || s.Type == types.SpotInstanceTypePersistent) {
			g.State = cloud.GroupFailed
		}
	case types.SpotInstanceStateFailed:
		g.State = cloud.GroupFailed
	}
	var trouble *cloud.Error
	if message := aws.ToString(status.Message); !normalCodes.MatchString(g.StatusCode) {
		trouble = &cloud.Error{Class: classOfStatus(g.StatusCode, message), Code: g.StatusCode, Message: message}
	}
	// A fault is more exact than bad-parameters, but may outlast its cause.
	if fault := conv.OrZero(s.Fault); fault.Code != nil && (g.State == cloud.GroupFailed || trouble.GetClass() == cloud.Refused) {
		trouble = classify("", *fault.Code, aws.ToString(fault.Message))
	}
	if trouble != nil {
		g.Troubles = []cloud.Trouble{{Error: trouble, At: aws.ToTime(status.UpdateTime)}}
	}
	return &Group{Group: g, kind: spotdv1.Kind_KIND_SPOT_INSTANCE, Reply: Reply{SpotRequest: s}}
}
