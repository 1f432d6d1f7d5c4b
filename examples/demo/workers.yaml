name: workers
spec:
  capacity: 2
  instance_types: [m5.large, c5.large]
  zones: [us-east-1a, us-east-1b]
  launch:
    image: ami-00000000000000001
  fallback: {max_capacity: 2, after: 1s}   # use on-demand while Spot is short
