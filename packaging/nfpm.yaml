# The deb and the rpm. The script dist sets the variables.
name: cri-ledger
arch: ${ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: admin
priority: optional
maintainer: The cri-ledger project
homepage: https://github.com/cri-ledger/cri-ledger
license: Apache-2.0
description: |
  CRI proxy that keeps finished pods finished
  It sits between the kubelet and containerd or CRI-O, remembers what has run,
  and gives back what finished pods held. Installing it starts nothing and does
  not change the kubelet.
contents:
  - {src: "${STAGE}/bin/cri-ledger", dst: /usr/bin/cri-ledger, expand: true}
  - {src: "${STAGE}/share", dst: /usr/share, type: tree, expand: true}
  - {src: packaging/systemd/cri-ledger.*, dst: /usr/lib/systemd/system/}
  - {src: packaging/config.yaml, dst: /etc/cri-ledger/config.yaml, type: config|noreplace}
umask: 0o022
scripts:
  postinstall: packaging/scripts/postinstall
  preremove: packaging/scripts/preremove
  postremove: packaging/scripts/postremove
rpm:
  buildhost: localhost
