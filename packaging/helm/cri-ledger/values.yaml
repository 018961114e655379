# fleet.md in the manual has the steps.

# Required: the image of this release, as you have pushed it to your registry.
image: ""
imagePullSecrets: []

# Required: off, observe or enforce. A new DaemonSet starts on every node at once, so install
# with off, which only copies files. Each later change is made a node at a time.
mode: ""

# The proxy's settings, by the keys of its config file, such as keep-logs: 16KiB.
# One that is not here has its default on the node, or is found in the kubelet.
settings: {}

# Where the node gets the program. It must be writable, and allow programs to run.
prefix: /usr/local

# Restart each kubelet at once, though that may cut a start, a stop or a hook.
force: false

nodeSelector: {kubernetes.io/os: linux}
affinity: {}
tolerations: [{operator: Exists}]
priorityClassName: system-node-critical
resources:
  requests: {cpu: 1m, memory: 32Mi}

rollout:
  # How many nodes are changed at a time, as a number or a percentage. So many bad ones stop the rollout.
  maxUnavailable: 1
  # How long a node must stay well before the next is begun. At least 15: a kubelet that enable
  # has restarted calls the pod Ready until its first probe, up to 10 seconds later.
  minReadySeconds: 15

# The key of a taint with which nodes join, such as cri-ledger.io/not-ready. The pod removes it once its node is set up.
startupTaint: ""

metrics:
  # Serve them on the node's own address, with no TLS or authentication. podMonitor.enabled implies this.
  enabled: false
  port: 9464

# These two need the Prometheus Operator. The labels are those that your Prometheus selects.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for the sidecar of Grafana's chart.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
