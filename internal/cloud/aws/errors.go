package aws

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"

	"github.com/spotd-project/spotd/internal/cloud"
)

// A rule gives the class of failures whose code or message has one of its
// phrases, in any letter case.
type rule struct {
	class   cloud.Class
	phrases []string
}

// codeRules decide the class from the code alone. The first match wins.
var codeRules = []rule{
	{cloud.NoServiceRole, []string{"servicelinkedrole"}},
	{cloud.BadRole, []string{"iamfleetroleinvalid"}},
	{cloud.Credentials, []string{"authfailure", "expiredtoken", "requestexpired", "invalidclienttokenid", "signature", "unrecognizedclient", "missingauthenticationtoken"}},
	{cloud.Permission, []string{"unauthorized", "accessdenied", "optinrequired", "pendingverification", "blocked", "operationnotpermitted"}},
	{cloud.Busy, []string{"notinmodifiablestate", "notincancellablestate", "notindeletablestate", "incorrectstate", "incorrectinstancestate", "incorrectspotrequeststate"}},
	{cloud.PriceTooLow, []string{"pricetoolow", "price-too-low", "-by-price"}},
	{cloud.NoCapacity, []string{"insufficientinstancecapacity", "insufficientcapacity", "insufficienthostcapacity", "insufficientvolumecapacity", "insufficientfreeaddresses", "unfulfillablecapacity", "capacity-not-available", "capacity-oversubscribed", "no-capacity"}},
	{cloud.Refused, []string{"taglimitexceeded", "filterlimitexceeded"}},
	{cloud.Quota, []string{"limitexceeded", "limit-exceeded", "countexceeded"}},
	{cloud.Unavailable, []string{"internalerror", "internalfailure", "unavailable", "system-error", "concurrenttagaccess", "requesttimeout"}},
}

// messageRules tell apart the causes that EC2 puts under one general code, such
// as InvalidParameterValue, bad-parameters or a subtype of fleet history.
var messageRules = []rule{
	{cloud.Refused, []string{"default version"}},
	{cloud.BadRole, []string{"iamfleetrole", "iaminstanceprofile", "iam instance profile", "no associated iam roles", "service-linked role"}},
	{cloud.Permission, []string{"unauthorizedoperation", "not authorized", "do not have permission"}},
	{cloud.Quota, []string{"maxspotinstancecountexceeded", "max spot instance count", "vcpulimitexceeded", "vcpu limit", "limit on the number of spot"}},
	{cloud.PriceTooLow, []string{"spotmaxpricetoolow", "price-too-low", "lower than the minimum required spot", "less than spot market price", "below the spot price"}},
	{cloud.NoCapacity, []string{"insufficientinstancecapacity", "unfulfillablecapacity", "capacity-not-available", "no spot capacity", "insufficient capacity", "not have sufficient", "not enough capacity", "insufficientfreeaddresses", "not enough free addresses"}},
}

var (
	absenceCodes = []string{"notfound", "doesnotexist", ".unknown", "id.malformed", "idmalformed", "invalidamiid.unavailable", "invalidinstancetype"}
	// referenceCodes are about things that a user names. One that is missing is
	// an answer to a read, but makes a write wrong.
	referenceCodes = []string{"invalidami", "invalidsubnet", "invalidgroup", "invalidkeypair", "invalidplacementgroup", "invalidsnapshot", "invalidinstancetype", "targetgroupnotfound"}
)

// classify gives a class to a code and message from AWS, wherever they were found. Unknown words are a refusal.
func classify(action, code, message string) *cloud.Error {
	e := &cloud.Error{Class: cmp.Or(classOf(action, code, message), cloud.Refused), Action: action, Code: code, Message: message}
	if e.Class == cloud.Credentials {
		e.Message = firstLine(message) // the rest can quote the session token
	}
	return e
}

// unknownWords is what classOf returns if no rule applies.
const unknownWords cloud.Class = 0

func classOf(action, code, message string) cloud.Class {
	switch {
	case isThrottle(code):
		return cloud.Unavailable
	case containsAny(message, "not a modifiable fleet request type"): // shares Busy's code
		return cloud.Refused
	case code == "Unsupported" && containsAny(message, "availability zone"):
		return cloud.NoCapacity
	case code == "InvalidID", code == "InvalidTarget": // from tagging and from ELB
		return cloud.NotFound
	case isRead(action) && (containsAny(code, absenceCodes...) || containsAny(code, "malformed")):
		return cloud.NotFound
	case containsAny(code, absenceCodes...):
		if containsAny(code, referenceCodes...) {
			return cloud.Refused
		}
		return cloud.NotFound
	}
	if class := cmp.Or(match(codeRules, code), match(messageRules, message)); class != unknownWords {
		return class
	}
	switch {
	case containsAny(code, "constraint"): // a Spot request that no pool can hold
		return cloud.NoCapacity
	case isVague(code), code == "unexpectedError":
		return cloud.Unavailable
	}
	return unknownWords
}

func match(rules []rule, text string) cloud.Class {
	for _, r := range rules {
		if containsAny(text, r.phrases...) {
			return r.class
		}
	}
	return unknownWords
}

func containsAny(text string, phrases ...string) bool {
	text = strings.ToLower(text)
	return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(text, p) })
}

func isThrottle(code string) bool {
	_, ok := retry.DefaultThrottleErrorCodes[code]
	return ok
}

// isVague reports whether a history subtype says only that a fleet has stopped trying, and not why.
func isVague(code string) bool { return containsAny(code, "blacklisted", "progresshalted") }

// isFleetModify reports whether an action must not be repeated while an earlier
// attempt may still land: that could undo a later change, unknown to the caller.
func isFleetModify(action string) bool {
	return action == "ModifyFleet" || action == "ModifySpotFleetRequest"
}

func isRead(action string) bool {
	return strings.HasPrefix(action, "Describe") || strings.HasPrefix(action, "Get") || action == "ReceiveMessage"
}

// asError finds the Error inside the SDK's wrapping. An error without one comes from a context.
func asError(err error) *cloud.Error {
	if err == nil {
		return nil
	}
	if e, ok := errors.AsType[*cloud.Error](err); ok {
		return e
	}
	return &cloud.Error{Class: cloud.Unavailable, Message: err.Error()}
}

// bareError is asError for a return statement, where a nil *cloud.Error would not be a nil error.
func bareError(err error) error {
	if err == nil {
		return nil
	}
	return asError(err)
}

func isNotFound(err error) bool { return err != nil && asError(err).Class == cloud.NotFound }

func ignoreNotFound(err error) error {
	if isNotFound(err) {
		return nil
	}
	return err
}

// worse picks the error to report for a batch. NotFound says that the rest was
// done, so any other failure comes first.
func worse(a, b error) error {
	if isNotFound(a) && isNotFound(b) {
		both := *asError(a)
		both.Unknown = slices.Concat(both.Unknown, asError(b).Unknown)
		both.Ambiguous = both.Ambiguous || asError(b).Ambiguous
		return &both
	}
	if a == nil || isNotFound(a) && b != nil {
		a, b = b, a
	}
	if b != nil && asError(b).Ambiguous {
		return ambiguous(a)
	}
	return a
}

// ambiguous returns a copy of an error that says the write may have taken effect.
func ambiguous(err error) *cloud.Error {
	e := *asError(err)
	e.Ambiguous = true
	return &e
}

// incompleteReply is the error for a successful reply that lacks its result.
func incompleteReply(action string) *cloud.Error {
	return &cloud.Error{Class: cloud.Unavailable, Action: action, Code: codeNoReply, Message: "the reply is incomplete", Ambiguous: !isRead(action)}
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}
