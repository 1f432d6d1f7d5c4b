# What format1.db holds: each request was applied, given this image in place of
# another, and left to come to rest. Neither file is ever changed.
name: fleet
labels: {team: ci}
spec:
  capacity: 6
  on_demand_capacity: 2
  max_price: "0.2"
  subnets: [subnet-0000000000000000a, subnet-0000000000000000b]
  pools:
    - {instance_types: [m5.large], weight: 2}
    - {instance_types: [m6g.xlarge], weight: 2, launch: {image: ami-000000000000000a1}}
  launch:
    image: ami-00000000000000002
    user_data: "#!/bin/sh\necho hello\n"
    root_volume: {size_gib: 30, type: gp3}
    metadata: {tokens: required}
    source_dest_check: false
  tags: {Project: ci}
  volume_tags: {Backup: none}
  drain: {timeout: 5s}
  fallback: {max_capacity: 2}
---
name: spot-fleet
spec:
  kind: spot-fleet
  capacity: 4
  capacity_unit: vcpu
  valid_until: 3000-01-01T00:00:00Z
  instance_requirements: {vcpus: {min: 2, max: 2}, memory_mib: {min: 4096}}
  launch: {image: ami-00000000000000002, instance_profile: demo}
  fleet: {iam_fleet_role: "arn:aws:iam::123456789012:role/fleet", allocation_strategy: diversified}
---
name: desks
spec:
  kind: spot-instance
  capacity: 2
  interruption_behavior: stop
  instance_types: [t3.medium]
  zones: [us-east-1a, us-east-1c]
  launch: {image: ami-00000000000000002, key_name: demo, cpu_credits: standard}
