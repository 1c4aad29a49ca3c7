package calls

import (
	"net"
	"net/netip"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
)

// silentName gets no answer at all, as when the servers of its zone are down.
const silentName = "silent.example"

// nameServer answers for the names that it is given, and rotates their addresses each time.
type nameServer struct {
	address netip.AddrPort

	mutex    sync.Mutex
	names    map[string][]netip.Addr
	answered int
}

func startNameServer(t *testing.T) *nameServer {
	t.Helper()
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	server := &nameServer{address: netip.MustParseAddrPort(conn.LocalAddr().String()), names: map[string][]netip.Addr{}}
	go func() {
		for buffer := make([]byte, 1500); ; {
			n, from, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			var query dnsmessage.Message
			if query.Unpack(buffer[:n]) != nil || len(query.Questions) != 1 || query.Questions[0].Name.String() == silentName+"." {
				continue
			}
			if reply, err := server.answer(query).Pack(); err == nil {
				_, _ = conn.WriteTo(reply, from)
			}
		}
	}()
	return server
}

func (s *nameServer) set(name string, addresses ...netip.Addr) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.names[name+"."] = addresses
}

// answers counts the replies that held addresses.
func (s *nameServer) answers() int {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.answered
}

func (s *nameServer) answer(query dnsmessage.Message) *dnsmessage.Message {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	question := query.Questions[0]
	reply := &dnsmessage.Message{ID: query.ID, Response: true, RecursionAvailable: true, Questions: query.Questions}
	addresses, known := s.names[question.Name.String()]
	if !known {
		reply.RCode = dnsmessage.RCodeNameError
	} else if question.Type == dnsmessage.TypeA {
		s.answered++
		for i := range addresses {
			reply.Answers = append(reply.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: 1},
				Body:   &dnsmessage.AResource{A: addresses[(i+s.answered)%len(addresses)].As4()},
			})
		}
	}
	return reply
}
