#!/usr/bin/env bash
# Posts changes of gates, starts and ends of runs, gaps and denials to a chat webhook that takes
# {"text": ...}, as Slack's and Mattermost's do. Needs jq and curl.
#
#   controlctl activity --follow --json -n 0 | WEBHOOK=https://... bash activity-to-chat.sh
set -euo pipefail
: "${WEBHOOK:?set WEBHOOK to the address of the webhook}"
WEBHOOK=${WEBHOOK//[[:space:]]/} # a file saved with CRLF leaves a CR

# The agent chooses the names, so they lose whatever could be markup, a mention or a new line.
# Gates, runs and gaps come first, so that a flood of denials cannot hide them.
# shellcheck disable=SC2016 # this is jq's language
message='
  map(select(.kind == "gate" or .kind == "run" or (.allow | not)))
  | sort_by(.kind != "gate" and .kind != "run" and .cause != "gap")
  | select(length > 0)
  | (.[:15] | map("\(.when[:19])Z \(.agent) \(.kind) \(.what[:200]) (\(.cause)) x\(.count)"
      | gsub("[`<>&@\\p{C}\\p{Zl}\\p{Zp}]"; "?")))
    + (if length > 15 then ["and \(length - 15) more: see controlctl activity"] else [] end)
  | {text: ("```\n" + join("\n") + "\n```")}'

# One message for all that comes within two seconds of an event.
while IFS= read -r first; do
  events=("$first") until=$((SECONDS + 2))
  while ((SECONDS < until)); do
    if read -rt 0; then
      IFS= read -r event || break
      events+=("$event")
    else
      sleep 0.2
    fi
  done
  body=$(printf '%s\n' "${events[@]}" | jq -cs "$message")
  # The address is a secret, so it stays off the command line.
  [[ -z $body ]] || curl -fsS --max-time 10 --retry 3 -o /dev/null --config <(printf 'url = "%s"\n' "$WEBHOOK") \
    -H 'Content-Type: application/json' --data-binary @- <<<"$body" || echo "not posted: $body" >&2
done
