package conv

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// Enum is any enum of the API. They use EC2's own words, so one rule translates them all:
// ALLOCATION_STRATEGY_LOWEST_PRICE is "lowest-price", or "lowestPrice".
type Enum interface {
	~int32
	protoreflect.Enum
}

// Word returns EC2's hyphenated word for a value; empty if it is unspecified.
func Word[W ~string, E Enum](value E) W {
	if value == 0 {
		return ""
	}
	values := value.Descriptor().Values()
	prefix := strings.TrimSuffix(string(values.ByNumber(0).Name()), "UNSPECIFIED")
	name := strings.TrimPrefix(fmt.Sprint(value), prefix)
	return W(strings.ReplaceAll(strings.ToLower(name), "_", "-"))
}

// CamelWord is Word as Spot Fleet spells it.
func CamelWord[W ~string, E Enum](value E) W {
	parts := strings.Split(Word[string](value), "-")
	for i := 1; i < len(parts); i++ {
		parts[i] = strings.ToUpper(parts[i][:1]) + parts[i][1:]
	}
	return W(strings.Join(parts, ""))
}

// FromWord returns the value that EC2 means, in either spelling; 0 if it has none.
func FromWord[E Enum](text string) E {
	text = strings.ReplaceAll(text, "-", "")
	values := E(0).Descriptor().Values()
	for i := range values.Len() {
		if value := E(values.Get(i).Number()); strings.EqualFold(CamelWord[string](value), text) {
			return value
		}
	}
	return 0
}
