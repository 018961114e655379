# Sets up the mounts of a new node. init runs this in the node's namespaces.
[ "$PPID" = 1 ] || exit 1

# From here on, no mount reaches the host.
mount --make-rprivate /
mount -t proc proc /proc
mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/bin /run/node/masks /run/node/proc /run/node/dev/pts /run/node/dev/shm

# What survives a reboot.
mkdir -p "$DISK/lib/tmp" "$DISK/lib/runs" "$DISK/lib/manifests" "$DISK/log" "$DISK/etc" "$DISK/etc-work"
mount --bind "$DISK/lib" /var/lib
mount --bind "$DISK/log" /var/log
mount -t overlay -o "lowerdir=/etc,upperdir=$DISK/etc,workdir=$DISK/etc-work" overlay /etc
if [ ! -e "$DISK/etc/machine-id" ]; then
	rm -f /etc/machine-id /etc/hostname /etc/hosts /etc/resolv.conf /etc/crictl.yaml
	echo "$NEW_MACHINE_ID" >/etc/machine-id
	echo "$NAME" >/etc/hostname
	printf '127.0.0.1 localhost\n%s %s\n' "$IP" "$NAME" >/etc/hosts
	touch /etc/resolv.conf /etc/crictl.yaml
fi

# With systemd, /usr gains its files if the host lacks them, and takes the packages that tests install.
if [ -n "$USR_LAYERS" ]; then
	mkdir -p "$DISK/usr" "$DISK/usr-work"
	mount -t overlay -o "lowerdir=$USR_LAYERS,upperdir=$DISK/usr,workdir=$DISK/usr-work" overlay /usr
	grep -q ^messagebus: /etc/passwd || echo messagebus:x:990:990::/:/bin/false >>/etc/passwd
fi

# A /dev with none of the host's disks or consoles.
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/kmsg \
	/dev/fd /dev/stdin /dev/stdout /dev/stderr /run/node/dev
ln -s pts/ptmx /run/node/dev/ptmx
ln -s /var/log/console.log /run/node/dev/console
touch /var/log/console.log
mount --bind /run/node/dev /dev
mount -t devpts -o newinstance,ptmxmode=666 devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm

# The host's cgroup mounts must go, or they would still show in mountinfo.
unified_options=$(findmnt -nf -t cgroup2 -o FS-OPTIONS) || unified_options=rw
umount -Rl /sys
mount -t sysfs -o ro sysfs /sys
if [ -z "$HIERARCHIES" ]; then
	mount -t cgroup2 -o "$unified_options" cgroup2 /sys/fs/cgroup
	# Only a cgroup with no processes can hand controllers down.
	mkdir /sys/fs/cgroup/init.scope
	echo 1 >/sys/fs/cgroup/init.scope/cgroup.procs
	echo $$ >/sys/fs/cgroup/init.scope/cgroup.procs
else
	mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
	echo "$HIERARCHIES" | while read -r dir controllers; do
		mkdir -p "$dir"
		case $controllers in
		unified) mount -t cgroup2 -o "$unified_options" cgroup2 "$dir" ;;
		name=*) mount -t cgroup -o "none,$controllers" cgroup "$dir" ;;
		*) mount -t cgroup -o "$controllers" cgroup "$dir" ;;
		esac
	done
fi

# The node can change no kernel setting but those of its own network.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys

# The kubelet insists on these values, so it is shown them. Each boot has a new id.
mask() {
	[ -e "/proc/sys/$1" ] || return 0
	echo "$2" >"/run/node/masks/${1##*/}"
	mount --bind "/run/node/masks/${1##*/}" "/proc/sys/$1"
}
mask vm/overcommit_memory 1
mask vm/panic_on_oom 0
mask kernel/panic 10
mask kernel/panic_on_oops 1
mask kernel/keys/root_maxkeys 1000000
mask kernel/keys/root_maxbytes 25000000
mask kernel/random/boot_id "$(cat /proc/sys/kernel/random/uuid)"

# A pod in a user namespace gets a /proc only if the node has one with nothing covered.
mount -t proc proc /run/node/proc

mount --make-rshared /
