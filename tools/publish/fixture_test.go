package main

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	testTag        = "v" + controlplane.Version
	testCommit     = "0123456789abcdef0123456789abcdef01234567"
	testRepository = "red-queen/control-plane"
	testToken      = "s3cret-of-the-test"
	testNotes      = "- Stops faster."
	amd64Name      = "control-plane-" + controlplane.Version + "-linux-amd64.tar.gz"
	arm64Name      = "control-plane-" + controlplane.Version + "-linux-arm64.tar.gz"
	amd64Content   = "tarball for amd64"
	arm64Content   = "tarball for arm64"
)

var sumsContent = sumLine(amd64Name, amd64Content) + sumLine(arm64Name, arm64Content)

func sumLine(name, content string) string {
	return fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(content)), name)
}

// fixture is a run that succeeds until a test spoils one part of it.
type fixture struct {
	*fakeForgejo
	dir  string
	args []string
	env  map[string]string
	// front gets each request in the server's place, as a proxy would.
	front    http.HandlerFunc
	requests []string
	serving  sync.Mutex
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{
		fakeForgejo: &fakeForgejo{t: t, tagCommit: testCommit, store: func(uploaded string) string { return uploaded }},
		dir:         t.TempDir(),
	}
	f.front = f.ServeHTTP
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.serving.Lock()
		defer f.serving.Unlock()
		f.requests = append(f.requests, r.Method+" "+r.URL.Path)
		f.front(w, r)
	}))
	t.Cleanup(server.Close)
	f.write(amd64Name, amd64Content)
	f.write(arm64Name, arm64Content)
	f.write("SHA256SUMS", sumsContent)
	f.write("CHANGELOG.md", "## "+controlplane.Version+"\n\n"+testNotes+"\n")
	f.args = []string{"-tag", testTag, "-commit", testCommit, "-changelog", filepath.Join(f.dir, "CHANGELOG.md"), "-files", f.dir}
	f.env = map[string]string{"FORGEJO_SERVER_URL": server.URL, "FORGEJO_REPOSITORY": testRepository, "FORGEJO_TOKEN": testToken}
	return f
}

func (f *fixture) write(name, content string) {
	require.NoError(f.t, os.WriteFile(filepath.Join(f.dir, name), []byte(content), 0o600))
}

func (f *fixture) run() (code int, output string) {
	f.requests = nil
	var stderr strings.Builder
	code = run(f.args, func(name string) string { return f.env[name] }, &stderr)
	f.serving.Lock() // a handler may outlast the reply that it broke off
	defer f.serving.Unlock()
	assert.NotContains(f.t, stderr.String(), testToken)
	return code, stderr.String()
}

func (f *fixture) succeeds() {
	f.t.Helper()
	code, output := f.run()
	require.Equal(f.t, exitDone, code, output)
}

func (f *fixture) fails(cause string) {
	f.t.Helper()
	code, output := f.run()
	require.Equal(f.t, exitFailed, code, output)
	require.Contains(f.t, output, cause)
}

func (f *fixture) startDraft() {
	f.release = &fakeRelease{ID: fakeReleaseID, TagName: testTag, Name: "old title", Body: "old notes", Draft: true}
}

func (f *fixture) isVisible() bool {
	return f.release != nil && !f.release.Draft
}

func (f *fixture) assertPublishedWhole() {
	f.t.Helper()
	if !assert.True(f.t, f.isVisible(), "published") {
		return
	}
	var got [][2]string
	for _, a := range f.release.Assets {
		got = append(got, [2]string{a.Name, a.content})
	}
	assert.ElementsMatch(f.t, [][2]string{{amd64Name, amd64Content}, {arm64Name, arm64Content}, {"SHA256SUMS", sumsContent}}, got)
	assert.Equal(f.t, []string{testTag, testTag, testNotes}, []string{f.release.TagName, f.release.Name, f.release.Body})
}

func (f *fixture) assertLastRunOnlyRead() {
	f.t.Helper()
	for _, request := range f.requests {
		assert.Regexp(f.t, "^GET ", request)
	}
}

func isDownload(r *http.Request) bool {
	return strings.HasPrefix(r.URL.Path, "/attachments/")
}
