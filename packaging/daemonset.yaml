# Installs cri-ledger on each node. install.md has the steps.
#
# The variable MODE is left out on purpose. A new DaemonSet starts on every node at
# once, so at first its pods only copy files. Setting MODE to observe, enforce or off
# is then a rolling update, which runs `cri-ledger enable` or `disable` a node at a time.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: cri-ledger
  namespace: kube-system
  labels: {app.kubernetes.io/name: cri-ledger}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cri-ledger}
  # Do not lower this. A restarted kubelet calls the pod Ready until its first probe, up to 10 seconds later.
  minReadySeconds: 15
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cri-ledger}
    spec:
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      # It reaches the node's files and systemd through /proc/1/root, and needs no network plugin.
      hostPID: true
      hostNetwork: true
      containers:
        - name: cri-ledger
          image: IMAGE
          # More arguments go to `cri-ledger enable`, such as --metrics-address=127.0.0.1:9464.
          args: [__daemonset]
          # With this, `kubectl exec POD -- cri-ledger COMMAND` runs the node's own program.
          env: [{name: CRI_LEDGER_NODE_PREFIX, value: /usr/local}]
          securityContext: {privileged: true}
          resources:
            requests: {cpu: 1m, memory: 32Mi}
          readinessProbe:
            exec:
              command: [/usr/local/bin/cri-ledger, __ready]
            periodSeconds: 10
            timeoutSeconds: 60
            failureThreshold: 1
