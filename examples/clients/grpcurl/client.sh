#!/usr/bin/env bash
# Creates a request, scales it to 0, and watches it until it is deleted.
set -eu
shopt -s lastpipe

name=example-grpcurl

# rpc METHOD JSON [FLAG...] takes over its subshell, so that $! is grpcurl itself.
# The daemon describes its API by reflection.
rpc() {
	exec grpcurl -plaintext -authority localhost -emit-defaults "${@:3}" \
		-d "$2" "$SPOTD_ADDR" "spotd.v1.SpotRequestService/$1"
}

create() {
	rpc CreateSpotRequest '{"spotRequest": {"name": "'$name'", "spec": {"capacity": '"$1"',
		"instanceTypes": ["m5.large"], "launch": {"image": "ami-00000000000000001"}}}}' "${@:2}"
}

# follow CONDITION prints each event after the cursor once, through restarts of
# the daemon, until one meets the jq condition.
follow() {
	while true; do
		exec 3< <(rpc Watch '{"names": ["'$name'"], "cursor": "'"$cursor"'"}')
		jq --unbuffered -r '(.events[] | "\(.cursor) \('"$1"') \(.status.readyCapacity) event \(.sequence) \(.message)"), .cursor' <&3 |
			while read -r next met ready line; do
				cursor=$next
				[[ -z $line ]] || echo "$line"
				[[ $met != true ]] || { kill $!; return; }
			done
		# grpcurl exits with 1 if it cannot connect, and with 64 + 14 for UNAVAILABLE.
		wait $! || [[ $? =~ ^(1|78)$ ]]
		echo "spotd is away; resuming" >&2
		sleep 1
	done
}

wait_for() {
	is_ready=".status.phase == \"Ready\" and (.status.observedGeneration | tonumber) >= $(jq -r .generation <<<"$1")"
	# The reply comes first, because an update that changes nothing causes no event.
	ready=$(jq -r "select($is_ready).status.readyCapacity" <<<"$1")
	[[ -n $ready ]] || follow "$is_ready"
	echo "ready: $ready"
}

# A refusal lists each fault by its field.
create -1 -format-error 2>&1 | jq -r '.details[].fieldViolations[]? | "refused: \(.field): \(.description)"'

# Take a cursor before the first change, so that no event is missed.
exec 3< <(rpc Watch '{"names": ["'$name'"]}')
cursor=$(jq -nr 'first(inputs | select(.synced)).cursor' <&3)
kill $!
request=$(create 2)
wait_for "$request"

# The mask names what changes. The rest of the spec stays.
scale='{"spotRequest": {"name": "'$name'", "spec": {"capacity": 0}}, "updateMask": {"paths": ["spec.capacity"]}}'
request=$(rpc UpdateSpotRequest "$scale")
wait_for "$request"

# The same update again changes nothing, so its wait ends at once.
request=$(rpc UpdateSpotRequest "$scale")
wait_for "$request"

follow '.type == "EVENT_TYPE_DELETED"'
