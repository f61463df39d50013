# An agent in a container, under the control plane. The host runs control-gate serve.
services:
  agent:
    image: your-agent-image
    user: "1000:1000"
    # control-gate must be the first process: then nothing in the container outlives it.
    init: false
    entrypoint: [/opt/control-plane/bin/control-gate, run, --socket, /run/control-plane/gate.sock, --wait, --]
    command: [hermes, gateway, run]
    # When a gate ends the agent, the next start waits until it is open again.
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Folders, never files: a mounted file keeps its old content when the host replaces it.
    # Never mount state/ or Docker's socket.
    volumes:
      - /run/control-plane:/run/control-plane:ro
      - /opt/control-plane/bin:/opt/control-plane/bin:ro
      - /opt/control-plane/status:/opt/control-plane/status:ro
