package cloud

import (
	"context"
	"errors"
	"slices"
)

// An Outcome is how an action went.
type Outcome struct {
	Action Action
	// Err is nil if it succeeded.
	Err     *Error
	Created Created
	// Looked is set if a Create got no further than looking for its result.
	Looked bool
}

// Reached reports whether a call on many ids succeeded for this one.
func (o Outcome) Reached(id string) bool {
	return o.Err == nil || len(o.Err.Unknown) > 0 && !slices.Contains(o.Err.Unknown, id)
}

// Perform carries out an action. The permit applies to those that can stop or end an instance, or delete a volume.
func Perform(ctx context.Context, w Writer, action Action, permit Permit) Outcome {
	o := Outcome{Action: action}
	var err error
	switch a := action.(type) {
	case Create:
		o.Created, o.Looked, err = create(ctx, w, a)
	case Modify:
		err = w.Modify(ctx, a.FleetChange)
	case Cancel:
		err = w.Cancel(ctx, a.Groups, permit)
	case Terminate:
		if len(a.Untagged) > 0 {
			_ = w.Tag(ctx, a.Untagged, a.Tags, nil) // if that matters, the termination says so
		}
		err = w.Terminate(ctx, a.Instances, permit)
	case Tag:
		err = w.Tag(ctx, a.Resources, a.Set, a.Remove)
	case SetSourceDestCheck:
		err = w.SetSourceDestCheck(ctx, a.Instance, a.On)
	case SetCPUCredits:
		err = w.SetCPUCredits(ctx, a.Instances, a.Credits)
	case Register:
		err = w.Register(ctx, a.TargetGroups, a.Instances)
	case Deregister:
		err = w.Deregister(ctx, a.TargetGroups, a.Instances)
	case DeleteTemplate:
		err = w.DeleteTemplate(ctx, a.ID)
	case DeleteVersions:
		err = w.DeleteTemplateVersions(ctx, a.Template, a.Versions)
	case Stop:
		err = w.Stop(ctx, a.Instances, permit)
	case Start:
		err = w.Start(ctx, a.Instances)
	case SetSecurityGroups:
		err = w.SetSecurityGroups(ctx, a.Instance, a.Groups)
	case AttachVolume:
		err = w.AttachVolume(ctx, a.Volume, a.Instance, a.Device)
	case ModifyVolume:
		err = w.ModifyVolume(ctx, a.Volume, a.To)
	case DeleteVolume:
		err = w.DeleteVolume(ctx, a.Volume, permit)
	case MoveAddress:
		o.Created.Association, err = moveAddress(ctx, w, a)
	}
	if err != nil && !errors.As(err, &o.Err) {
		o.Err = &Error{Class: Unavailable, Message: err.Error(), Ambiguous: true}
	}
	return o
}

func create(ctx context.Context, w Writer, a Create) (created Created, looked bool, err error) {
	if a.LookFirst {
		found, whole, err := w.Find(ctx, a.Intent)
		if err == nil && !whole && a.Intent.Refused && !a.LastLook {
			err = &Error{Class: NotFound, Message: "an earlier call may have taken effect and has yet to show"}
		}
		if err != nil || whole || a.Intent.Refused {
			return found, true, err
		}
	}
	created, err = w.Create(ctx, a.Intent)
	return created, false, err
}

func moveAddress(ctx context.Context, w Writer, a MoveAddress) (association string, err error) {
	if a.Association != "" {
		err = w.Disassociate(ctx, a.Association)
	}
	if err != nil || a.To == "" {
		return "", err
	}
	return w.Associate(ctx, a.Address, a.To)
}
