package scenario

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
)

// Must takes a call's results, and returns a function that stops the test if the call failed.
func Must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err, Violations(err))
		}
		return value
	}
}

// Check stops the test if there is an error.
func (s *Scenario) Check(err error) {
	s.T.Helper()
	Must(struct{}{}, err)(s.T)
}

// WantWords checks that a text has each of some words.
func (s *Scenario) WantWords(what, text string, words ...string) {
	s.T.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			s.T.Errorf("%s lacks %q: %q", what, word, text)
		}
	}
}

// WantCondition returns a condition of a reason whose message has some words, and stops the test if there is none.
func (s *Scenario) WantCondition(reason spotdv1.Reason, words ...string) *spotdv1.Condition {
	s.T.Helper()
	current := s.Status()
	for _, c := range current.GetConditions() {
		if c.Reason == reason && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(c.Message, word) }) {
			return c
		}
	}
	s.T.Fatalf("want a %v condition with %q; the phase is %v, with %v", reason, words, current.GetPhase(), current.GetConditions())
	return nil
}

// WantRefusal checks an error's reason, and that its message or violations have some words.
func (s *Scenario) WantRefusal(err error, reason spotdv1.ErrorReason, words ...string) {
	s.T.Helper()
	if got := ReasonOf(err); got != reason {
		s.T.Errorf("got %v (%v), want %v", got, err, reason)
		return
	}
	s.WantWords("the refusal", strings.Join(append(Violations(err), err.Error()), "\n"), words...)
}

// ReasonOf returns why the daemon refused a call, or zero if it did not.
func ReasonOf(err error) spotdv1.ErrorReason {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return spotdv1.ErrorReason(spotdv1.ErrorReason_value[info.Reason])
		}
	}
	return spotdv1.ErrorReason_ERROR_REASON_UNSPECIFIED
}

// Violations spells a refusal as lines of "path: description", with paths from the first request.
func Violations(err error) (lines []string) {
	for _, detail := range status.Convert(err).Details() {
		if bad, ok := detail.(*errdetails.BadRequest); ok {
			for _, v := range bad.FieldViolations {
				lines = append(lines, strings.TrimPrefix(v.Field, "spot_requests[0].")+": "+v.Description)
			}
		}
	}
	return lines
}
