# Settings of cri-ledger. The keys are the flags of `cri-ledger serve --help`.
# `cri-ledger enable` adds those that it finds.
# Check a change with `cri-ledger doctor`, then `systemctl reload cri-ledger`.

# enforce, or observe to change nothing and report what would be done.
#mode: enforce

# Needed if more than one runtime is installed, or the socket is in an unusual place.
#runtime-endpoint: unix:///run/containerd/containerd.sock

# The kubelet's own kubeconfig serves. It tells the proxy the specs and phases of this node's pods.
#kubeconfig: /etc/kubernetes/kubelet.conf

#metrics-address: 127.0.0.1:9464
