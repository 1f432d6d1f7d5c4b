package ec2sim

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

type instanceTypeView struct {
	InstanceType                  string   `filter:"instance-type"`
	CurrentGeneration             bool     `filter:"current-generation"`
	BareMetal                     bool     `filter:"bare-metal"`
	BurstablePerformanceSupported bool     `filter:"burstable-performance-supported"`
	HibernationSupported          bool     `filter:"hibernation-supported"`
	InstanceStorageSupported      bool     `filter:"instance-storage-supported"`
	SupportedUsageClasses         []string `filter:"supported-usage-class"`
	ProcessorInfo                 struct {
		SupportedArchitectures []string `filter:"processor-info.supported-architecture"`
	}
	VCPUInfo struct {
		DefaultVCPUs int `filter:"vcpu-info.default-vcpus"`

		DefaultCores, DefaultThreadsPerCore int
		ValidCores, ValidThreadsPerCore     []int
	}
	MemoryInfo struct {
		SizeInMiB int `filter:"memory-info.size-in-mib"`
	}
	GpuInfo *gpuInfo
}

type gpuInfo struct {
	Gpus                []gpuView
	TotalGpuMemoryInMiB int
}

type gpuView struct {
	Name, Manufacturer string
	Count              int
}

func (t *instanceType) view() *instanceTypeView {
	v := &instanceTypeView{
		InstanceType: t.name, CurrentGeneration: !t.previous, BurstablePerformanceSupported: t.burstable(),
		HibernationSupported: t.hibernates(), InstanceStorageSupported: t.diskGBPerVCPU > 0,
		SupportedUsageClasses: []string{string(OnDemand), string(Spot)},
	}
	v.ProcessorInfo.SupportedArchitectures = []string{t.architecture()}
	v.VCPUInfo.DefaultVCPUs = t.vcpus
	v.VCPUInfo.DefaultCores, v.VCPUInfo.DefaultThreadsPerCore = t.cores(), t.threadsPerCore()
	v.VCPUInfo.ValidCores, v.VCPUInfo.ValidThreadsPerCore = t.validCores(), t.validThreads()
	v.MemoryInfo.SizeInMiB = t.memoryMiB
	if t.gpu != "" {
		v.GpuInfo = &gpuInfo{[]gpuView{{strings.ToUpper(t.gpu), "NVIDIA", t.gpus()}}, t.gpuMemoryMiB}
	}
	return v
}

type describeInstanceTypesInput struct {
	Names []string `query:"InstanceType"`
	listing
}

type describeInstanceTypesOutput struct {
	InstanceTypeSet []*instanceTypeView
	NextToken       string
}

func describeInstanceTypes(c *call, in *describeInstanceTypesInput) (*describeInstanceTypesOutput, error) {
	views, next, err := listNamed(c, in.listing, mapSlice(instanceTypes, (*instanceType).view), in.Names,
		func(v *instanceTypeView) string { return v.InstanceType }, "InvalidInstanceType")
	return &describeInstanceTypesOutput{views, next}, err
}

type offeringView struct {
	InstanceType string `filter:"instance-type"`
	Location     string `filter:"location"`
	LocationType string
}

type describeInstanceTypeOfferingsInput struct {
	LocationType string `enum:"region|availability-zone|availability-zone-id"`
	listing
}

type describeInstanceTypeOfferingsOutput struct {
	InstanceTypeOfferingSet []*offeringView
	NextToken               string
}

func describeInstanceTypeOfferings(c *call, in *describeInstanceTypeOfferingsInput) (*describeInstanceTypeOfferingsOutput, error) {
	locationType := cmp.Or(in.LocationType, "region")
	var views []*offeringView
	for _, t := range instanceTypes {
		for _, z := range c.zones {
			location := map[string]string{"region": z.Region, "availability-zone": z.Name, "availability-zone-id": z.ID}[locationType]
			if t.offeredIn(z.Name) {
				views = append(views, &offeringView{t.name, location, locationType})
			}
		}
	}
	views = slices.CompactFunc(views, func(a, b *offeringView) bool { return *a == *b })
	views, next, err := list(c, in.listing, views)
	return &describeInstanceTypeOfferingsOutput{views, next}, err
}

func formatPrice(price float64) string { return strconv.FormatFloat(price, 'f', 6, 64) }

// parsePrice returns zero when no price was given. Terraform says that with an empty one.
func parsePrice(text *string) (float64, error) {
	if value(text) == "" {
		return 0, nil
	}
	const lowest, highest = 0.001, 1e9
	price, err := strconv.ParseFloat(*text, 64)
	if err == nil && price >= lowest && price < highest {
		return price, nil
	}
	return 0, invalidValue("Value (%s) for parameter price is invalid. %[1]q is an invalid spot instance price", *text)
}
