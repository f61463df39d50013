#!/bin/sh
# Prepares this host for one of the shipped agents: a user, its folders, the profile, the hook and
# the model's key. It replaces no file and opens no gate, so it is safe to repeat.
set -eu
umask 022
here=$(dirname "$(readlink -f "$0")")
root=${here%/share/agents}
name=${1:-}
user=agent-$name

# From the files in $roots, below its home, the agent could switch the hook off.
roots=
case $#:$name in
1:claude) hook=claude-code-settings.json place=/etc/claude-code/managed-settings.json key=ANTHROPIC_API_KEY ;;
1:codex) hook=codex-requirements.toml place=/etc/codex/requirements.toml key=OPENAI_API_KEY roots=.codex/.env ;;
1:gemini) hook=gemini-settings.json place=/etc/gemini-cli/settings.json key=GEMINI_API_KEY roots='.gemini/settings.json .gemini/.env .bashrc' ;;
1:hermes) hook=hermes-config.yaml place=/etc/hermes/config.yaml key=OPENROUTER_API_KEY ;;
*) echo "usage: sudo sh $0 claude|codex|gemini|hermes" >&2 && exit 2 ;;
esac
[ "$(id -u)" = 0 ] || { echo "set-up: repeat this with sudo" >&2 && exit 1; }
[ "$root" = /opt/control-plane ] || { echo "set-up: the shipped hooks need the install in /opt/control-plane; run the copy there" >&2 && exit 1; }

# A link that leads nowhere is the operator's too.
absent() { [ ! -e "$1" ] && [ ! -L "$1" ]; }

# put SOURCE PATH
put() {
  if absent "$2"; then
    install -D -m 644 "$1" "$2"
    echo "wrote  $2"
  elif ! cmp -s "$1" "$2"; then
    echo "kept   $2, which differs from $1; compare them"
  fi
}

if ! id "$user" >/dev/null 2>&1; then
  useradd --system --user-group --home-dir "/home/$user" --shell /usr/sbin/nologin "$user"
  echo "made   the user $user"
fi
# Root writes in the home only while it is new. Later the agent may have left links there.
if absent "/home/$user"; then
  new=$(mktemp -d "/home/.$user.XXXXXX")
  for file in "$here/$name"/*; do
    [ ! -e "$file" ] || install -D -m 600 "$file" "$new/.$name/${file##*/}"
  done
  chown -R "$user:" "$new"
  # In a sticky folder of root's, the agent can write anything but root's files.
  for file in $roots; do
    touch "$new/$file"
    chown root "$new" "$new/.$name" "$new/$file"
    chmod 1770 "$new" "$new/.$name"
    chmod 644 "$new/$file"
  done
  mv -T "$new" "/home/$user"
  echo "made   /home/$user, which the agent can always write"
fi
if absent "/srv/$user"; then
  install -d -o "$user" -g "$user" "/srv/$user"
  echo "made   /srv/$user, where writing needs save and removing needs delete"
fi
if [ "$name" = gemini ] && absent "/srv/$user/.gemini"; then
  mkdir "/srv/$user/.gemini" # for the profile to hide
fi
put "$here/$name.toml" "$root/etc/agents/$name.toml"
put "$root/share/examples/$hook" "$place"
[ "$name" != hermes ] || put "$root/share/examples/hermes.env" /etc/hermes/.env

keys=/etc/control-plane/$name.env
if absent "$keys"; then
  if [ -t 0 ]; then
    printf 'Paste %s (it will not show), or press Enter to add it later: ' "$key"
    trap 'stty echo' EXIT && trap 'exit 130' INT && stty -echo
  fi
  read -r value || true
  [ ! -t 0 ] || echo
  mkdir -p /etc/control-plane
  (umask 077 && printf '%s=%s\n' "$key" "$value" >"$keys")
  echo "wrote  $keys"
fi

PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin command -v "$name" >/dev/null ||
  echo "Install $name for all users, so that it is in /usr/local/bin or /usr/bin. See $root/share/docs/agents.md."
cat <<NEXT

The hook binds every user's $name on this host. Next:
  sudo $root/bin/controlctl resume --why "first start"
  sudo $root/bin/controlctl grant global --why "first start"
  sudo $root/bin/control-gate run --profile $name
NEXT
