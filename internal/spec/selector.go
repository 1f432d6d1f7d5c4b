package spec

import (
	"fmt"
	"strings"
)

// A Selector chooses requests by their labels. The zero Selector matches all.
type Selector struct {
	terms []term
}

type term struct {
	key, value        string
	hasValue, negated bool
}

// ParseSelector reads terms that must all hold, separated by commas: k=v, k==v,
// k!=v (which also matches where k is absent), k and !k.
func ParseSelector(text string) (Selector, error) {
	var s Selector
	if strings.TrimSpace(text) == "" {
		return s, nil
	}
	if strings.Count(text, ",") >= MaxLabels {
		return s, fmt.Errorf("the label selector has more than %d terms; use fewer", MaxLabels)
	}
	for word := range strings.SplitSeq(text, ",") {
		var t term
		t.key, t.value, t.hasValue = strings.Cut(strings.TrimSpace(word), "=")
		if !t.hasValue {
			t.key, t.negated = strings.CutPrefix(t.key, "!")
		} else if t.key, t.negated = strings.CutSuffix(t.key, "!"); !t.negated {
			t.value = strings.TrimPrefix(t.value, "=")
		}
		t.key, t.value = strings.TrimSpace(t.key), strings.TrimSpace(t.value)
		if !labelKey.fits(t.key) || !labelValue.fits(t.value) {
			return Selector{}, fmt.Errorf("cannot read %.80q in the label selector; write key=value, key!=value, key or !key, separated by commas", word)
		}
		s.terms = append(s.terms, t)
	}
	return s, nil
}

// Matches reports whether labels meet every term.
func (s Selector) Matches(labels map[string]string) bool {
	for _, t := range s.terms {
		value, found := labels[t.key]
		if holds := found && (!t.hasValue || value == t.value); holds == t.negated {
			return false
		}
	}
	return true
}

// IsLabelKey reports whether a label may have this key.
func IsLabelKey(key string) bool { return labelKey.fits(key) }
