package ec2sim

import (
	"cmp"
	"hash/fnv"
	"math"
	"slices"
	"strings"
)

type instanceType struct {
	*family
	name             string
	vcpus, memoryMiB int
	listPrice        float64 // on-demand, unless the simulator's Prices replace it
}

type family struct {
	prefix        string
	maker         string
	gibPerVCPU    float64
	pricePerVCPU  float64
	sizes         string
	gpu           string // the model, of which each size has one
	gpuMemoryMiB  int
	diskGBPerVCPU int
	previous      bool
	notInZoneC    bool
}

const (
	intel    = "intel"
	amd      = "amd"
	graviton = "amazon-web-services"

	burstableSizes = "nano micro small medium large xlarge"
	commonSizes    = "large xlarge 2xlarge"
	allSizes       = commonSizes + " 4xlarge 8xlarge"
	gpuSizes       = "xlarge 2xlarge"
)

var families = []*family{
	{prefix: "t3", maker: intel, gibPerVCPU: 4, pricePerVCPU: 0.0416, sizes: burstableSizes},
	{prefix: "t3a", maker: amd, gibPerVCPU: 4, pricePerVCPU: 0.0376, sizes: burstableSizes},
	{prefix: "t4g", maker: graviton, gibPerVCPU: 4, pricePerVCPU: 0.0336, sizes: burstableSizes},
	{prefix: "m4", maker: intel, gibPerVCPU: 4, pricePerVCPU: 0.05, sizes: "large xlarge", previous: true},
	{prefix: "m5", maker: intel, gibPerVCPU: 4, pricePerVCPU: 0.048, sizes: allSizes},
	{prefix: "m5a", maker: amd, gibPerVCPU: 4, pricePerVCPU: 0.043, sizes: commonSizes},
	{prefix: "m5d", maker: intel, gibPerVCPU: 4, pricePerVCPU: 0.0565, sizes: commonSizes, diskGBPerVCPU: 37},
	{prefix: "m6i", maker: intel, gibPerVCPU: 4, pricePerVCPU: 0.048, sizes: allSizes},
	{prefix: "m6a", maker: amd, gibPerVCPU: 4, pricePerVCPU: 0.0432, sizes: commonSizes},
	{prefix: "m6g", maker: graviton, gibPerVCPU: 4, pricePerVCPU: 0.0385, sizes: commonSizes},
	{prefix: "m7i", maker: intel, gibPerVCPU: 4, pricePerVCPU: 0.0504, sizes: commonSizes},
	{prefix: "m7g", maker: graviton, gibPerVCPU: 4, pricePerVCPU: 0.0408, sizes: commonSizes},
	{prefix: "c5", maker: intel, gibPerVCPU: 2, pricePerVCPU: 0.0425, sizes: commonSizes + " 4xlarge"},
	{prefix: "c5a", maker: amd, gibPerVCPU: 2, pricePerVCPU: 0.0385, sizes: commonSizes},
	{prefix: "c6i", maker: intel, gibPerVCPU: 2, pricePerVCPU: 0.0425, sizes: allSizes},
	{prefix: "c6a", maker: amd, gibPerVCPU: 2, pricePerVCPU: 0.03825, sizes: commonSizes},
	{prefix: "c6g", maker: graviton, gibPerVCPU: 2, pricePerVCPU: 0.034, sizes: commonSizes},
	{prefix: "c7i", maker: intel, gibPerVCPU: 2, pricePerVCPU: 0.0446, sizes: commonSizes},
	{prefix: "c7g", maker: graviton, gibPerVCPU: 2, pricePerVCPU: 0.03625, sizes: commonSizes},
	{prefix: "r5", maker: intel, gibPerVCPU: 8, pricePerVCPU: 0.063, sizes: commonSizes},
	{prefix: "r6i", maker: intel, gibPerVCPU: 8, pricePerVCPU: 0.063, sizes: commonSizes},
	{prefix: "r6g", maker: graviton, gibPerVCPU: 8, pricePerVCPU: 0.0504, sizes: commonSizes},
	{prefix: "i3", maker: intel, gibPerVCPU: 7.625, pricePerVCPU: 0.078, sizes: "large", diskGBPerVCPU: 237, notInZoneC: true},
	{prefix: "g4dn", maker: intel, gibPerVCPU: 4, pricePerVCPU: 0.1315, sizes: gpuSizes, gpu: "t4", gpuMemoryMiB: 16384, diskGBPerVCPU: 31},
	{prefix: "g5", maker: amd, gibPerVCPU: 4, pricePerVCPU: 0.2515, sizes: gpuSizes, gpu: "a10g", gpuMemoryMiB: 24576, diskGBPerVCPU: 62},
	{prefix: "g6", maker: amd, gibPerVCPU: 4, pricePerVCPU: 0.2012, sizes: gpuSizes, gpu: "l4", gpuMemoryMiB: 24576, diskGBPerVCPU: 62},
	{prefix: "p3", maker: intel, gibPerVCPU: 7.625, pricePerVCPU: 0.3825, sizes: "2xlarge", gpu: "v100", gpuMemoryMiB: 16384, notInZoneC: true},
}

// sizeInVCPUs sets memory and price. The sizes below large share two vCPUs.
var sizeInVCPUs = map[string]float64{
	"nano": 0.125, "micro": 0.25, "small": 0.5, "medium": 1, "large": 2, "xlarge": 4, "2xlarge": 8, "4xlarge": 16, "8xlarge": 32,
}

var instanceTypes = func() (types []*instanceType) {
	for _, f := range families {
		for size := range strings.FieldsSeq(f.sizes) {
			n := sizeInVCPUs[size]
			types = append(types, &instanceType{f, f.prefix + "." + size, int(max(n, 2)), int(n * f.gibPerVCPU * 1024), n * f.pricePerVCPU})
		}
	}
	return types
}()

func findInstanceType(name string) (*instanceType, error) {
	if i := slices.IndexFunc(instanceTypes, func(t *instanceType) bool { return t.name == name }); i >= 0 {
		return instanceTypes[i], nil
	}
	return nil, invalidValue("Invalid value '%s' for InstanceType.", name)
}

func (f *family) burstable() bool { return strings.HasPrefix(f.prefix, "t") }

func (f *family) hibernates() bool { return f.gpu == "" }

func (f *family) architecture() string {
	if f.maker == graviton {
		return arm
	}
	return x86
}

func (f *family) gpus() int {
	if f.gpu == "" {
		return 0
	}
	return 1
}

func (f *family) offeredIn(zone string) bool { return !f.notInZoneC || !strings.HasSuffix(zone, "c") }

func (f *family) threadsPerCore() int {
	if f.maker == graviton {
		return 1
	}
	return 2
}

func (t *instanceType) cores() int { return t.vcpus / t.threadsPerCore() }

func (f *family) validThreads() []int { return []int{1, 2}[:f.threadsPerCore()] }

// validCores is any number up to the default, but only an even one in the older x86 families.
func (t *instanceType) validCores() (counts []int) {
	older := t.maker != graviton && t.prefix[1] < '6'
	for n := 1; n <= t.cores(); n++ {
		if !older || n%2 == 0 || n == t.cores() {
			counts = append(counts, n)
		}
	}
	return counts
}

// Prices replaces the catalog's prices for Linux. What is zero stays as the catalog has it.
type Prices struct {
	// OnDemand is what every instance type costs, in dollars an hour.
	OnDemand float64
	// SpotShare is the Spot price of every pool, as a share of its on-demand price.
	SpotShare float64
}

func (p Prices) onDemand(t *instanceType) float64 { return cmp.Or(p.OnDemand, t.listPrice) }

// spot is the price that a pool starts with: by default 30 to 45 per cent of the on-demand price.
func (p Prices) spot(t *instanceType, zone string) float64 {
	if p.SpotShare > 0 {
		return p.onDemand(t) * p.SpotShare
	}
	return math.Round(p.onDemand(t)*(0.30+0.15*noise("price", t.name, zone))*1e4) / 1e4
}

// noise is a number from 0 to 1 that depends only on its arguments.
func noise(words ...string) float64 {
	h := fnv.New64a()
	h.Write([]byte(strings.Join(words, " ")))
	const goldenRatio = 0x9e3779b97f4a7c15 // spreads a change in the last byte over the high bits
	return float64(h.Sum64()*goldenRatio>>11) / (1 << 53)
}
