package controlplane

// Version is the release that this source belongs to. A release tag is "v" and this.
const Version = "0.3.0"
