package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// fakeForgejo is a private repository with at most one release. It follows Forgejo's API description
// and its handlers in routers/api/v1/repo and routers/web/repo/attachment.go.
// It shares no type with the client, so that a misspelt JSON field fails a test.
type fakeForgejo struct {
	t         *testing.T
	tagCommit string // empty until the tag is pushed
	release   *fakeRelease
	lastID    int
	// store stands for the server's storage, which a test can make faulty.
	store func(uploaded string) string
}

type fakeRelease struct {
	ID      int         `json:"id"`
	TagName string      `json:"tag_name"`
	Name    string      `json:"name"`
	Body    string      `json:"body"`
	Draft   bool        `json:"draft"`
	Assets  []fakeAsset `json:"assets"`
}

type fakeAsset struct {
	ID      int    `json:"id"`
	UUID    string `json:"uuid"`
	Name    string `json:"name"`
	Size    int    `json:"size"`
	content string
}

const fakeReleaseID = 77

func (f *fakeForgejo) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if got := r.Header.Get("Authorization"); got != "token "+testToken {
		http.Error(w, "access token does not exist [sha: "+strings.TrimPrefix(got, "token ")+"]", http.StatusUnauthorized)
		return
	}
	const repo = "/api/v1/repos/" + testRepository
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+repo+"/releases", f.createRelease)
	if f.tagCommit != "" {
		mux.HandleFunc("GET "+repo+"/tags/"+testTag, f.getTag)
	}
	if f.release != nil {
		byID := fmt.Sprintf("%s/releases/%d", repo, f.release.ID)
		mux.HandleFunc("GET "+repo+"/releases/tags/"+f.release.TagName, f.getRelease)
		mux.HandleFunc("PATCH "+byID, f.editRelease)
		mux.HandleFunc("POST "+byID+"/assets", f.createAsset)
		mux.HandleFunc("DELETE "+byID+"/assets/{id}", f.deleteAsset)
		mux.HandleFunc("GET /attachments/{uuid}", f.serveAsset)
	}
	mux.ServeHTTP(w, r)
}

// getTag answers as for an annotated tag, whose id is not its commit's.
func (f *fakeForgejo) getTag(w http.ResponseWriter, _ *http.Request) {
	_, err := fmt.Fprintf(w, `{"name":%q,"id":"7a9","commit":{"sha":%q}}`, testTag, f.tagCommit)
	assert.NoError(f.t, err)
}

func (f *fakeForgejo) getRelease(w http.ResponseWriter, _ *http.Request) {
	assert.NoError(f.t, json.NewEncoder(w).Encode(f.release))
}

func (f *fakeForgejo) createRelease(w http.ResponseWriter, r *http.Request) {
	if f.release != nil {
		http.Error(w, "the tag has a release", http.StatusConflict)
		return
	}
	f.release = &fakeRelease{ID: fakeReleaseID}
	w.WriteHeader(http.StatusCreated)
	f.editRelease(w, r)
}

// editRelease keeps the fields that the request leaves out.
func (f *fakeForgejo) editRelease(w http.ResponseWriter, r *http.Request) {
	assert.Equal(f.t, "application/json", r.Header.Get("Content-Type"))
	assert.NoError(f.t, json.NewDecoder(r.Body).Decode(f.release))
	assert.NotEmpty(f.t, f.release.Name, "Forgejo insists on a title")
	f.getRelease(w, r)
}

func (f *fakeForgejo) createAsset(w http.ResponseWriter, r *http.Request) {
	part, _, err := r.FormFile("attachment")
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	content, err := io.ReadAll(part)
	assert.NoError(f.t, err)
	w.WriteHeader(http.StatusCreated)
	assert.NoError(f.t, json.NewEncoder(w).Encode(f.attach(r.FormValue("name"), f.store(string(content)))))
}

// attach, like Forgejo, minds neither a name that is taken nor a release that is published.
func (f *fakeForgejo) attach(name, content string) fakeAsset {
	f.lastID++
	a := fakeAsset{ID: f.lastID, UUID: fmt.Sprintf("uuid-%d", f.lastID), Name: name, Size: len(content), content: content}
	f.release.Assets = append(f.release.Assets, a)
	return a
}

func (f *fakeForgejo) deleteAsset(w http.ResponseWriter, r *http.Request) {
	i := slices.IndexFunc(f.release.Assets, func(a fakeAsset) bool { return strconv.Itoa(a.ID) == r.PathValue("id") })
	if i < 0 {
		http.NotFound(w, r)
		return
	}
	f.release.Assets = slices.Delete(f.release.Assets, i, i+1)
	w.WriteHeader(http.StatusNoContent)
}

func (f *fakeForgejo) serveAsset(w http.ResponseWriter, r *http.Request) {
	i := slices.IndexFunc(f.release.Assets, func(a fakeAsset) bool { return a.UUID == r.PathValue("uuid") })
	if i < 0 {
		http.NotFound(w, r)
		return
	}
	_, err := io.WriteString(w, f.release.Assets[i].content)
	assert.NoError(f.t, err)
}
