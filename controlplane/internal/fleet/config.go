// Package fleet carries a stop between hosts, through etcd. Of the store it calls only the stop.
package fleet

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/fleetnote"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/layout"
	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/tomlfile"
)

const (
	maxConfig              = 64 << 10
	minSilence, maxSilence = time.Second, 24 * time.Hour
)

// Config is a checked fleet.toml.
type Config struct {
	Endpoints    []string
	Host, Prefix string
	Silence      time.Duration
	credentials
	tls *tls.Config // nil over http://
}

// readConfig reads an operator's own file if one is named, or else the install's, with the state files' trust checks.
func readConfig(root layout.Root, path string) (_ *Config, err error) {
	var content []byte
	if path != "" {
		content, err = readSmall(path)
	} else if path = root.Path(fleetnote.Config); !fleetnote.Joined(root) {
		err = errors.New("there is no " + path + ", so this machine knows no fleet")
	} else {
		content, err = root.Reader().ReadConfig(filepath.Base(path), make([]byte, maxConfig+1))
	}
	if err != nil {
		return nil, err
	}
	return parseConfig(path, content)
}

// settings is the file as it is written.
type settings struct {
	Endpoints []string `toml:"endpoints"`
	Host      string   `toml:"host"`
	Prefix    string   `toml:"prefix"`
	CA        string   `toml:"ca"`
	Cert      string   `toml:"cert"`
	Key       string   `toml:"key"`
	Silence   string   `toml:"silence"`
}

func parseConfig(path string, content []byte) (*Config, error) {
	machine, _ := os.Hostname()
	s := settings{Host: machine, Prefix: "/control-plane/", Silence: "30s"}
	file, err := tomlfile.Decode(path, content, &s)
	if err != nil {
		return nil, err
	}
	c := &Config{Host: s.Host, Prefix: strings.TrimSuffix(s.Prefix, "/") + "/", credentials: credentials{s.CA, s.Cert, s.Key}}
	for key, value := range map[string]*string{"prefix": &s.Prefix, "ca": &c.ca, "cert": &c.cert, "key": &c.key} {
		if *value == "" && file.Line(key) > 0 {
			return nil, file.Locate(errors.New(key + " is empty"))
		} else if *value != "" && key != "prefix" && !filepath.IsAbs(*value) {
			*value = filepath.Join(filepath.Dir(path), *value)
		}
	}
	return c, file.Locate(c.check(s))
}

func (c *Config) check(s settings) (err error) {
	if !regexp.MustCompile(`^\w[\w.-]*$`).MatchString(c.Host) || len(c.Host) > 253 {
		return fmt.Errorf("host %q must be up to 253 letters, digits and _.-", c.Host)
	}
	if c.Silence, err = time.ParseDuration(strings.ToLower(s.Silence)); err != nil || c.Silence < minSilence || c.Silence > maxSilence {
		return fmt.Errorf(`silence %q must be a time from "1s" to "24h"`, s.Silence)
	}
	schemes := map[string]bool{}
	for _, endpoint := range s.Endpoints {
		address, err := parseEndpoint(endpoint)
		if err != nil {
			return fmt.Errorf("endpoint %q %w", endpoint, err)
		}
		c.Endpoints, schemes[address.Scheme] = append(c.Endpoints, address.Scheme+"://"+address.Host), true
	}
	switch {
	case c.Endpoints == nil:
		return errors.New(`endpoints is missing; write endpoints = ["https://HOST:2379"]`)
	case schemes["http"] && (schemes["https"] || c.credentials != credentials{}):
		return errors.New("http:// goes with neither https:// nor ca, cert and key")
	case schemes["https"]:
		c.tls, err = c.tlsConfig()
	}
	return err
}

func parseEndpoint(endpoint string) (*url.URL, error) {
	address, err := url.Parse(endpoint)
	if err != nil || address.Scheme != "https" && address.Scheme != "http" || address.Hostname() == "" || address.Port() == "" ||
		!strings.EqualFold(strings.TrimSuffix(endpoint, "/"), address.Scheme+"://"+address.Host) {
		return nil, errors.New("must have the form https://HOST:PORT")
	}
	if ip, _ := netip.ParseAddr(address.Hostname()); address.Scheme == "http" && !ip.IsLoopback() && address.Hostname() != "localhost" {
		return nil, errors.New("is not encrypted; http:// is for loopback only")
	}
	return address, nil
}
