package aws

import (
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	spotdv1 "github.com/spotd-project/spotd/gen/spotd/v1"
	"github.com/spotd-project/spotd/internal/cloud/aws/internal/conv"
)

func requirements(r *spotdv1.InstanceRequirements) *types.InstanceRequirements {
	if r == nil {
		return nil
	}
	// EC2 insists on a minimum for these two, where 0 means none.
	vcpus, memory := bounds(r.Vcpus), bounds(r.MemoryMib)
	return &types.InstanceRequirements{
		VCpuCount:                &types.VCpuCountRange{Min: new(conv.OrZero(vcpus.Min)), Max: vcpus.Max},
		MemoryMiB:                &types.MemoryMiB{Min: new(conv.OrZero(memory.Min)), Max: memory.Max},
		CpuManufacturers:         conv.Retype[types.CpuManufacturer](r.CpuManufacturers),
		InstanceGenerations:      conv.Retype[types.InstanceGeneration](r.Generations),
		AllowedInstanceTypes:     conv.Retype[string](r.AllowedTypes),
		ExcludedInstanceTypes:    conv.Retype[string](r.ExcludedTypes),
		BurstablePerformance:     conv.Word[types.BurstablePerformance](r.Burstable),
		BareMetal:                conv.Word[types.BareMetal](r.BareMetal),
		LocalStorage:             conv.Word[types.LocalStorage](r.LocalStorage),
		AcceleratorCount:         conv.OrNil(bounds(r.AcceleratorCount)),
		AcceleratorTypes:         conv.Retype[types.AcceleratorType](r.AcceleratorTypes),
		AcceleratorManufacturers: conv.Retype[types.AcceleratorManufacturer](r.AcceleratorManufacturers),
		AcceleratorNames:         conv.Retype[types.AcceleratorName](r.AcceleratorNames),

		SpotMaxPricePercentageOverLowestPrice:     r.SpotMaxPercentOverLowest,
		OnDemandMaxPricePercentageOverLowestPrice: r.OnDemandMaxPercentOverLowest,
	}
}

func ec2FleetRequirements(r *types.InstanceRequirements) *types.InstanceRequirementsRequest {
	if r == nil {
		return nil
	}
	return &types.InstanceRequirementsRequest{
		VCpuCount:                &types.VCpuCountRangeRequest{Min: r.VCpuCount.Min, Max: r.VCpuCount.Max},
		MemoryMiB:                &types.MemoryMiBRequest{Min: r.MemoryMiB.Min, Max: r.MemoryMiB.Max},
		AcceleratorCount:         (*types.AcceleratorCountRequest)(r.AcceleratorCount),
		CpuManufacturers:         r.CpuManufacturers,
		InstanceGenerations:      r.InstanceGenerations,
		AllowedInstanceTypes:     r.AllowedInstanceTypes,
		ExcludedInstanceTypes:    r.ExcludedInstanceTypes,
		BurstablePerformance:     r.BurstablePerformance,
		BareMetal:                r.BareMetal,
		LocalStorage:             r.LocalStorage,
		AcceleratorTypes:         r.AcceleratorTypes,
		AcceleratorManufacturers: r.AcceleratorManufacturers,
		AcceleratorNames:         r.AcceleratorNames,

		SpotMaxPricePercentageOverLowestPrice:     r.SpotMaxPricePercentageOverLowestPrice,
		OnDemandMaxPricePercentageOverLowestPrice: r.OnDemandMaxPricePercentageOverLowestPrice,
	}
}

func bounds(r *spotdv1.Range) types.AcceleratorCount {
	if r == nil {
		return types.AcceleratorCount{}
	}
	return types.AcceleratorCount{Min: r.Min, Max: r.Max}
}

// DecodeRequirements returns what a spec can say of EC2's requirements, and the rest.
func DecodeRequirements(from *types.InstanceRequirements) (_ *spotdv1.InstanceRequirements, rest types.InstanceRequirements) {
	if from == nil {
		return nil, rest
	}
	rest = *from
	vcpus, memory, accelerators := conv.OrZero(take(&rest.VCpuCount)), conv.OrZero(take(&rest.MemoryMiB)), conv.OrZero(take(&rest.AcceleratorCount))
	decoded := &spotdv1.InstanceRequirements{
		Vcpus:                    conv.NonEmpty(&spotdv1.Range{Min: vcpus.Min, Max: vcpus.Max}),
		MemoryMib:                conv.NonEmpty(&spotdv1.Range{Min: memory.Min, Max: memory.Max}),
		CpuManufacturers:         takeSet(&rest.CpuManufacturers),
		Generations:              takeSet(&rest.InstanceGenerations),
		AllowedTypes:             takeSet(&rest.AllowedInstanceTypes),
		ExcludedTypes:            takeSet(&rest.ExcludedInstanceTypes),
		Burstable:                takeInclusion(&rest.BurstablePerformance),
		BareMetal:                takeInclusion(&rest.BareMetal),
		LocalStorage:             takeInclusion(&rest.LocalStorage),
		AcceleratorCount:         conv.NonEmpty(&spotdv1.Range{Min: accelerators.Min, Max: accelerators.Max}),
		AcceleratorTypes:         takeSet(&rest.AcceleratorTypes),
		AcceleratorManufacturers: takeSet(&rest.AcceleratorManufacturers),
		AcceleratorNames:         takeSet(&rest.AcceleratorNames),

		SpotMaxPercentOverLowest:     take(&rest.SpotMaxPricePercentageOverLowestPrice),
		OnDemandMaxPercentOverLowest: take(&rest.OnDemandMaxPricePercentageOverLowestPrice),
	}
	return conv.NonEmpty(decoded), rest
}

// take returns a field's value and clears it.
func take[T any](field *T) (value T) {
	value, *field = *field, value
	return value
}

func takeSet[T ~string](field *[]T) []string { return conv.Distinct(conv.Retype[string](take(field))) }

// takeInclusion leaves a word in place if the API has no value for it.
func takeInclusion[T ~string](field *T) spotdv1.Inclusion {
	value := conv.FromWord[spotdv1.Inclusion](string(*field))
	if value != 0 {
		*field = ""
	}
	return value
}
