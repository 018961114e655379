package shim

import (
	"context"
	"errors"
	"io"
	"path"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/cri-ledger/cri-ledger/cri"
	"github.com/cri-ledger/cri-ledger/internal/inflight"
	"github.com/cri-ledger/cri-ledger/state"
)

// call is a call whose request has been received.
type call struct {
	cri.Call

	req    cri.Raw
	caller state.Caller
	// kind is what the method is about, where one handler serves both kinds.
	kind state.Kind
	// uid is that of the pod that the reply is about, if it is about one.
	uid string
	// changes is set unless the method only reads.
	changes bool
	// conn is set if the caller's connection outlives the process.
	conn *inflight.Client
	// long is set for a pull or a hook that is attended.
	long   *state.LongCall
	flight inflight.Call
}

func (c *call) context() context.Context { return c.Client.Context() }
func (c *call) verb() state.Verb         { return state.Verb(c.flight.Method) }

// relay serves a unary call that the ledger has no part in.
func (s *Server) relay(c *call) (cri.Raw, error) {
	reply, _, err := s.forward(c.context(), c, nil)
	return reply, err
}

// route is how a method is served. With neither handler it is piped, which
// suits a call of any shape.
type route struct {
	unary  func(*call) (cri.Raw, error)
	stream func(*call) error
	// kind is set for the calls that the ledger has a part in.
	kind state.Kind
	// runtime tells the runtime service from the image service, which a kubelet may reach by another socket.
	runtime bool
	changes bool
	done    func(start time.Time, err error)
}

// unknownMethod is the key of the route for methods that the CRI does not have.
const unknownMethod = "other"

// newRoutes lists every call that the proxy looks into.
func (s *Server) newRoutes() map[string]*route {
	routes := map[string]*route{
		runtimeapi.RuntimeService_GetContainerEvents_FullMethodName: {stream: s.events},

		runtimeapi.RuntimeService_RunPodSandbox_FullMethodName:   {kind: state.Sandbox, unary: s.runSandbox},
		runtimeapi.RuntimeService_CreateContainer_FullMethodName: {kind: state.Container, unary: s.createContainer},
		runtimeapi.RuntimeService_StartContainer_FullMethodName:  {kind: state.Container, unary: s.byID(state.StartContainer)},
		runtimeapi.RuntimeService_ExecSync_FullMethodName:        {unary: s.execSync},
		runtimeapi.ImageService_PullImage_FullMethodName:         {unary: s.pullImage},

		runtimeapi.RuntimeService_ListPodSandbox_FullMethodName:     {kind: state.Sandbox, unary: s.list},
		runtimeapi.RuntimeService_StreamPodSandboxes_FullMethodName: {kind: state.Sandbox, stream: s.streamList},
		runtimeapi.RuntimeService_PodSandboxStatus_FullMethodName:   {kind: state.Sandbox, unary: s.status},
		runtimeapi.RuntimeService_StopPodSandbox_FullMethodName:     {kind: state.Sandbox, unary: s.byID(state.Stop)},
		runtimeapi.RuntimeService_RemovePodSandbox_FullMethodName:   {kind: state.Sandbox, unary: s.byID(state.Remove)},

		runtimeapi.RuntimeService_ListContainers_FullMethodName:   {kind: state.Container, unary: s.list},
		runtimeapi.RuntimeService_StreamContainers_FullMethodName: {kind: state.Container, stream: s.streamList},
		runtimeapi.RuntimeService_ContainerStatus_FullMethodName:  {kind: state.Container, unary: s.status},
		runtimeapi.RuntimeService_StopContainer_FullMethodName:    {kind: state.Container, unary: s.byID(state.Stop)},
		runtimeapi.RuntimeService_RemoveContainer_FullMethodName:  {kind: state.Container, unary: s.byID(state.Remove)},
	}
	if s.cfg.ForwardOnly {
		routes = map[string]*route{runtimeapi.RuntimeService_GetContainerEvents_FullMethodName: {stream: s.events}}
	}
	routes[runtimeapi.RuntimeService_Status_FullMethodName] = &route{unary: s.runtimeStatus}
	routes[unknownMethod] = &route{done: s.metrics.callRecorder(unknownMethod)}
	add := func(service, method string, fallback *route) {
		name := "/" + service + "/" + method
		if routes[name] == nil {
			routes[name] = fallback
		}
		routes[name].done, routes[name].runtime = s.metrics.callRecorder(method), service == runtimeapi.RuntimeService_ServiceDesc.ServiceName
		routes[name].changes = routes[name].unary != nil && !onlyReads.MatchString(method)
	}
	for _, service := range []*grpc.ServiceDesc{&runtimeapi.RuntimeService_ServiceDesc, &runtimeapi.ImageService_ServiceDesc} {
		for _, m := range service.Methods {
			add(service.ServiceName, m.MethodName, &route{unary: s.relay})
		}
		for _, m := range service.Streams {
			add(service.ServiceName, m.StreamName, &route{})
		}
	}
	return routes
}

// handle is the one handler of both CRI services and of whatever else comes.
func (s *Server) handle(client grpc.ServerStream) error {
	start := time.Now()
	method, _ := grpc.MethodFromServerStream(client)
	r := s.routes[method]
	if r == nil {
		r = s.routes[unknownMethod]
	}
	from := peerOf(client.Context())
	c := &call{Call: cri.Call{Method: method, Client: client, Runtime: s.observer.Runtime}, caller: from.caller, kind: r.kind, changes: r.changes, conn: from.conn}
	c.flight.Method, c.flight.Client, c.flight.Began = path.Base(method), from.name, start
	if r.runtime && c.caller != state.Other && s.cfg.ForwardOnly {
		s.observer.KubeletSeen.Store(new(start))
	} else if r.runtime && c.caller != state.Other && s.observer.Kubelet.Called(c.caller) {
		s.observer.RefreshAll()
	}
	err := s.serve(r, c)
	r.done(start, err)
	return err
}

func (s *Server) serve(r *route, c *call) (err error) {
	if r.unary == nil && r.stream == nil {
		return c.Pipe()
	}
	switch c.req, err = c.Request(); {
	case errors.Is(err, io.EOF):
		return c.Pipe() // a call with no request is the runtime's to judge
	case err != nil:
		return err
	}
	c.flight.Request = c.req
	c.flight.Unsent.Store(r.unary != nil)
	s.calls.Table.Begin(&c.flight)
	var reply cri.Raw
	if r.stream != nil {
		err = r.stream(c)
	} else if err = s.failAfterLoss(c); err == nil {
		reply, err = r.unary(c)
	}
	if c.uid != "" { // a list has no result in it
		s.ledger.FlushOwed(c.uid)
	}
	c.flight.EndOnceSent(c.context(), reply)
	if err == nil && r.unary != nil {
		err = c.Reply(reply)
	}
	if c.conn == nil || !s.calls.Table.Released() { // or else the next process answers it, or has it repeated
		s.calls.Ended(&c.flight, err)
	}
	return err
}
