package state

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"
)

const (
	// flushWait is the longest that a call waits for the disk. Once one has,
	// none waits again until a commit goes through.
	flushWait = 2 * time.Second
	// lazyWait is how long a change that nobody waits for may stay in memory.
	// Most ride along with a commit that somebody does wait for.
	lazyWait = 250 * time.Millisecond
)

var errStalled = fmt.Errorf("a write has taken more than %s", flushWait)

// store is the ledger's one writer. It commits whatever has queued, and keeps
// what it could not commit for the next try.
type store struct {
	dir     *os.File // holds the lock against a second instance
	path    string
	machine string
	log     *zap.Logger
	all     func() []*Pod

	// Only the writer touches these.
	db     *bolt.DB
	opened fs.FileInfo
	bad    error // why the file at path must be set aside before the next write

	dirtied, hurry, quit, stopped chan struct{}

	// Changes are numbered in order: the last that is on disk, and the last that held an exit.
	written, exits atomic.Uint64
	commits        atomic.Uint64

	mu     sync.Mutex
	dirty  map[string]*Pod
	queued uint64
	err    error
	tried  chan struct{} // closed at the end of each try
}

// Health is how the ledger stands with its disk.
type Health struct {
	// Err is why changes stay in memory, or nil.
	Err      error
	Commits  uint64
	Size     int64
	SetAside []string
}

// Open opens the ledger in dir, or makes one. It fails if another instance
// holds dir or the file's format is newer. A file that is damaged or from
// another machine is set aside, and a disk that fails leaves the ledger in
// memory until it is back.
func Open(dir, machine string, log *zap.Logger) (*Ledger, error) {
	lock, err := lockDir(dir)
	if err != nil {
		return nil, err
	}
	s := &store{
		dir: lock, path: filepath.Join(dir, FileName), machine: machine, log: log,
		dirtied: make(chan struct{}, 1), hurry: make(chan struct{}, 1),
		quit: make(chan struct{}), stopped: make(chan struct{}), tried: make(chan struct{}),
		dirty: map[string]*Pod{},
	}
	pods, writer, err := load(s.path)
	switch {
	case errors.Is(err, errNewer), errors.Is(err, errLocked):
		return nil, errors.Join(err, lock.Close())
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		s.bad = err
	case writer != machine && writer != "" && machine != "":
		pods, s.bad = nil, errors.New("it was written on another machine")
	}
	l := newLedger(pods)
	l.store, s.all = s, l.Pods
	s.queued++ // so that the first try, which makes the file, is waited for
	go s.run()
	l.Flush()
	return l, nil
}

// Read loads the ledger in dir for looking at, and changes nothing on disk.
func Read(dir string) (*Ledger, error) {
	pods, _, err := load(filepath.Join(dir, FileName))
	if err != nil {
		return nil, err
	}
	return newLedger(pods), nil
}

func lockDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the state directory %s: %w", dir, err)
	}
	f, err := os.Open(filepath.Clean(dir))
	if err != nil {
		return nil, fmt.Errorf("open the state directory: %w", err)
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = f.Close() // only opened to be locked
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, fmt.Errorf("another cri-ledger holds the state directory %s", dir)
		}
		return nil, fmt.Errorf("lock the state directory %s: %w", dir, err)
	}
	return f, nil
}

// Flush waits until every update so far is on disk, or the disk has failed.
func (l *Ledger) Flush() {
	l.store.mu.Lock()
	upTo := l.store.queued
	l.store.mu.Unlock()
	l.store.wait(upTo)
}

// FlushExits is Flush for only the updates that learnt how a container ended.
// Call it before a reply that may show one.
func (l *Ledger) FlushExits() { l.store.wait(l.store.exits.Load()) }

// Health reports on the disk.
func (l *Ledger) Health() Health {
	s := l.store
	h := Health{Commits: s.commits.Load(), SetAside: SetAsideFiles(filepath.Dir(s.path))}
	if info, err := os.Stat(s.path); err == nil {
		h.Size = info.Size()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	h.Err = s.err
	return h
}

// Close writes what has queued, and lets go of the state directory.
func (l *Ledger) Close() error {
	s := l.store
	close(s.quit)
	select {
	case <-s.stopped:
	case <-time.After(flushWait):
		return fmt.Errorf("close the ledger: %w", errStalled)
	}
	s.mu.Lock()
	err := s.err
	s.mu.Unlock()
	if s.db != nil {
		err = errors.Join(err, s.db.Close())
	}
	return errors.Join(err, s.dir.Close())
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s *store) queue(uid string, p *Pod, exit bool) {
	if s == nil {
		return
	}
	s.mu.Lock()
	s.dirty[uid] = p
	s.queued++
	if exit {
		s.exits.Store(s.queued)
	}
	s.mu.Unlock()
	signal(s.dirtied)
}

func (s *store) wait(upTo uint64) {
	if s.written.Load() >= upTo {
		return
	}
	limit := time.NewTimer(flushWait)
	defer limit.Stop()
	for {
		s.mu.Lock()
		tried, over := s.tried, s.err != nil || s.written.Load() >= upTo
		s.mu.Unlock()
		if over {
			return
		}
		signal(s.hurry)
		select {
		case <-tried:
		case <-limit.C:
			s.mu.Lock()
			if s.written.Load() < upTo {
				s.report(errStalled)
			}
			s.mu.Unlock()
			return
		}
	}
}

func (s *store) run() {
	defer close(s.stopped)
	for quit := false; !quit; {
		select {
		case <-s.quit:
			quit = true
		case <-s.hurry:
		case <-s.dirtied:
			select {
			case <-s.quit:
				quit = true
			case <-s.hurry:
			case <-time.After(lazyWait):
			}
		}
		s.try()
	}
}

func (s *store) try() {
	err := s.open()
	s.mu.Lock()
	batch, upTo := s.dirty, s.queued
	s.dirty = map[string]*Pod{}
	s.mu.Unlock()
	if err == nil {
		var committed bool
		if committed, err = write(s.db, batch); committed {
			s.commits.Add(1)
		}
	}
	if errors.Is(err, errDamaged) {
		s.bad = err
		s.abandon()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.written.Store(upTo)
	} else {
		maps.Copy(batch, s.dirty)
		s.dirty = batch
		signal(s.dirtied)
	}
	s.report(err)
	close(s.tried)
	s.tried = make(chan struct{})
}

// report records the disk's state, and logs a change of it. s.mu is held.
func (s *store) report(err error) {
	switch {
	case err != nil && s.err == nil:
		s.log.Error("the ledger is not reaching the disk: serving from memory, and a restart would lose what is learnt meanwhile",
			zap.String("path", s.path), zap.Error(err))
	case err == nil && s.err != nil:
		s.log.Info("the ledger is on disk again", zap.String("path", s.path))
	}
	s.err = err
}

// open makes sure that s.db is the file at s.path. A new file gets every pod.
func (s *store) open() error {
	info, err := os.Stat(s.path)
	if s.db != nil && err == nil && os.SameFile(info, s.opened) {
		return nil
	}
	if s.db != nil && (err == nil || errors.Is(err, fs.ErrNotExist)) {
		s.bad = errors.New("it was replaced while in use")
		s.abandon()
	}
	if s.bad != nil && err == nil {
		aside, err := setAside(s.path)
		if err != nil {
			return fmt.Errorf("set aside a bad ledger: %w", err)
		}
		s.log.Error("ledger set aside: pods that the runtime has lost may run again", zap.String("to", aside), zap.NamedError("why", s.bad))
	}
	if s.bad != nil && err == nil || errors.Is(err, fs.ErrNotExist) {
		s.bad = nil
		s.queueAll()
		err = create(s.path, s.machine)
	}
	if err != nil {
		return err
	}
	return surviving(func() (err error) {
		if s.opened, err = os.Stat(s.path); err == nil {
			s.db, err = bolt.Open(s.path, 0o600, &bolt.Options{Timeout: lockWait, FreelistType: bolt.FreelistMapType})
		}
		if errors.Is(err, bolterrors.ErrInvalid) || errors.Is(err, bolterrors.ErrChecksum) {
			return fmt.Errorf("%w: %w", errDamaged, err)
		}
		return err
	})
}

func (s *store) queueAll() {
	// An update queues its pod before it publishes it, so what is queued is never older.
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.all() {
		if _, queued := s.dirty[p.UID]; !queued {
			s.dirty[p.UID] = p
		}
	}
}

// abandon lets go of the open file. After a panic bbolt may hold its own locks
// for good, so nothing waits for the close.
func (s *store) abandon() {
	if db := s.db; db != nil {
		go func() { _ = surviving(db.Close) }()
	}
	s.db = nil
}
