package conv

import (
	"cmp"
	"math/big"
	"strconv"
	"strings"
)

// priceDecimals is the precision at which EC2 states prices.
const priceDecimals = 6

// UnitPrice turns the price of an instance-hour into that of a unit-hour, which
// is what a fleet takes. It rounds down, so that the user's limit holds.
func UnitPrice(price string, weight *float64) string {
	p, ok := new(big.Rat).SetString(price)
	w := exactWeight(weight)
	if !ok || w == nil {
		return price
	}
	const millionths = 1_000_000
	p.Quo(p, w).Mul(p, big.NewRat(millionths, 1))
	p.SetFrac(new(big.Int).Quo(p.Num(), p.Denom()), big.NewInt(millionths))
	return TrimZeros(p.FloatString(priceDecimals))
}

// InstancePrice undoes UnitPrice. Of the prices that give this unit price it
// returns the shortest, so that 0.067 over a weight of 3 reads back as 0.067.
func InstancePrice(unit string, weight *float64) string {
	unit = TrimZeros(unit)
	p, ok := new(big.Rat).SetString(unit)
	w := exactWeight(weight)
	if !ok || w == nil {
		return unit
	}
	// The middle of those prices rounds to the shortest.
	middle := new(big.Rat).Add(p, big.NewRat(1, 2_000_000))
	middle.Mul(middle, w)
	for decimals := range priceDecimals {
		if price := middle.FloatString(decimals); UnitPrice(price, weight) == unit {
			return TrimZeros(price)
		}
	}
	return TrimZeros(p.Mul(p, w).FloatString(2 * priceDecimals))
}

// exactWeight returns the weight as the decimal that was typed; nil if it
// changes no price.
func exactWeight(weight *float64) *big.Rat {
	w := cmp.Or(OrZero(weight), 1)
	if w == 1 {
		return nil
	}
	exact, _ := new(big.Rat).SetString(strconv.FormatFloat(w, 'f', -1, 64))
	return exact
}

// TrimZeros drops the zeros with which EC2 pads a price.
func TrimZeros(decimal string) string {
	if !strings.Contains(decimal, ".") {
		return decimal
	}
	return strings.TrimSuffix(strings.TrimRight(decimal, "0"), ".")
}
