apiVersion: v2
name: cri-ledger
description: A CRI proxy that keeps finished pods finished, installed on each node as a systemd service
type: application
# make dist sets both.
version: 0.0.0
appVersion: dev
