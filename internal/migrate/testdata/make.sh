#!/usr/bin/env bash
# Made the fixtures in this directory. See README.md.
set -euo pipefail
vitals=$1 nats_server=$2 out=$PWD
cd "$(mktemp -d)"
api=http://127.0.0.1:27480
send() { curl -fsS -o /dev/null -X "$1" "$api/v1/$2" -H 'Content-Type: application/json' -d "${3:-}"; }

"$nats_server" -a 127.0.0.1 -p 27422 -js -sd nats 2>nats.log &
trap 'kill $(jobs -p)' EXIT
sleep 2

serve() {
	"$vitals" serve --http 127.0.0.1:27480 --nats nats://127.0.0.1:27422 --nats-events --heartbeat-interval 1 "$@" 2>>log &
	monitor=$!
	sleep 3
}

# fill sends the same streams to each monitor, and records how it lists them.
fill() {
	send POST beats/billing-7/%C3%A9 '{"incarnation":7,"seq":3,"interval_ms":3600000,"progress_counter":40,"current_activity":"rendering","labels":{"owner":"payments"}}'
	send POST beats/mailer '{"incarnation":9,"goodbye":true,"error":"disk full"}'
	send POST beats/done '{"goodbye":true}'
	send POST beats/silent
	send PUT streams/nightly '{"interval_ms":86400000,"labels":{"team":"data"}}'
	for i in $(seq 20); do send POST "beats/worker-$i" '{"interval_ms":3600000}'; done
	sleep 6
	send DELETE streams/worker-20
	sleep 2
	curl -fsS "$api/v1/streams" >"$1/streams.json"
}

# finish ends the monitor with a signal, and packs its directory. It then starts the
# release on a copy, to record the event that it gives when the dead worker comes back.
finish() {
	local name=$1 signal=$2
	shift 2
	kill "-$signal" "$monitor"
	wait "$monitor" || true
	cp -r "$name/data" "$name-copy"
	serve --data-dir "$name-copy" "$@"
	exec 3<>/dev/tcp/127.0.0.1/27422
	printf 'CONNECT {"verbose":false}\r\nSUB vitals.event.silent 1\r\n' >&3
	sleep 1
	send POST beats/silent '{"incarnation":2}'
	timeout 10 grep -a -m1 '^{' <&3 >"$name/next-event.json"
	kill "$monitor"
	wait "$monitor"
	(cd "$name" && python3 -m zipfile -c "$out/$name.zip" ./*)
}

mkdir stopped killed partitioned
serve --data-dir stopped/data && fill stopped && finish stopped TERM
serve --data-dir killed/data && fill killed && finish killed KILL

# This directory is used without partitions and then with them, so it has both buckets.
partition=(--nats-store --partitions 1000 --partition 0)
serve --data-dir partitioned/data --expect before-partitions && sleep 1 && kill "$monitor" && wait "$monitor"
serve --data-dir partitioned/data "${partition[@]}" && fill partitioned && finish partitioned TERM "${partition[@]}"
