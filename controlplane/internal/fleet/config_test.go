package fleet

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const local = `endpoints = ["http://127.0.0.1:2379"]` + "\n"

func TestAFileAsPeopleSaveItGivesTheDefaults(t *testing.T) {
	machine, err := os.Hostname()
	require.NoError(t, err)
	for _, content := range []string{
		local,
		"\ufeff# ours\r\n" + strings.ReplaceAll(local, "\n", "\r\n"),
		"endpoints=[\n\t'HTTP://127.0.0.1:2379/',\n]\nprefix='/control-plane'\nsilence='30S'",
	} {
		config, err := parseConfig("fleet.toml", []byte(content))
		require.NoError(t, err, content)
		require.Equal(t, &Config{Endpoints: []string{"http://127.0.0.1:2379"}, Host: machine, Prefix: "/control-plane/", Silence: 30 * time.Second}, config)
	}
}

func TestAStoredFileOpensWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/format1.toml")
	require.NoError(t, err)
	folder := t.TempDir()
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	for _, name := range []string{"ca.pem", "alpha.pem", "alpha.key"} {
		require.NoError(t, os.WriteFile(folder+"/"+name, both, 0o600))
	}

	config, err := parseConfig(folder+"/fleet.toml", stored)
	require.NoError(t, err)
	require.True(t, config.tls.RootCAs != nil && config.tls.GetClientCertificate != nil)
	require.Equal(t, &Config{
		Endpoints: []string{"https://etcd.example:2379", "https://192.0.2.2:2379", "https://[2001:db8::3]:2379"},
		Host:      "alpha", Prefix: "/desk-2/", Silence: 90 * time.Second,
		credentials: credentials{folder + "/ca.pem", folder + "/alpha.pem", folder + "/alpha.key"}, tls: config.tls,
	}, config)
	for field := range reflect.TypeFor[settings]().Fields() {
		require.Contains(t, string(stored), "\n"+field.Tag.Get("toml")+" ", "a new key needs a new fixture")
	}
}

func TestABadFileNamesItsCause(t *testing.T) {
	const secure = `endpoints = ["https://etcd.example:2379"]` + "\n"
	for content, cause := range map[string]string{
		"":                                              "endpoints is missing",
		"\xff\xfee\x00":                                 "not UTF-8",
		`endpoints = "https://a:1"`:                     "line 1",
		local + "silence = 30":                          "line 2",
		local + "host = “a”":                            "straight quotes",
		local + local:                                   "stands twice",
		local + `Silence = "1h"`:                        `unknown key "Silence"`,
		local + "[fleet]":                               `unknown key "fleet"`,
		local + `silence = "0s"`:                        `from "1s" to "24h"`,
		local + `silence = "25h"`:                       `from "1s" to "24h"`,
		local + `host = "a/b"`:                          `host "a/b"`,
		local + `prefix = ""`:                           "prefix is empty",
		local + `ca = "ca.pem"`:                         "http:// goes with neither",
		`endpoints = ["10.0.0.1:2379"]`:                 "the form https://HOST:PORT",
		`endpoints = ["https://a:1,b:1"]`:               "the form https://HOST:PORT",
		`endpoints = ["https://u:p@a:1"]`:               "the form https://HOST:PORT",
		`endpoints = ["http://10.0.0.1:1"]`:             "loopback only",
		`endpoints = ["http://localhost.a:1"]`:          "loopback only",
		secure + `ca = "none.pem"`:                      "/missing/none.pem: no such file",
		secure + `ca = "/dev/null"`:                     "holds no PEM certificate",
		secure + `ca = "/dev/zero"`:                     "more than 1 MiB",
		secure + `cert = "a.pem"`:                       "cert and key go together",
		`endpoints = ["http://[::1]:1", "https://a:1"]`: "http:// goes with neither",
	} {
		_, err := parseConfig("/missing/fleet.toml", []byte(content))
		require.ErrorContains(t, err, cause, content)
		require.ErrorContains(t, err, "/missing/fleet.toml")
	}
}
