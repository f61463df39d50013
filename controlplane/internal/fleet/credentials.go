package fleet

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/internal/text"
)

const maxCredential = 1 << 20

// credentials are the paths of PEM files. Each may be "".
type credentials struct{ ca, cert, key string }

// tlsConfig reads the certificate anew for each connection, so a renewed one needs no restart.
func (c credentials) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{}
	if c.ca != "" {
		authorities, err := readSmall(c.ca)
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("ca: %w", cmp.Or(err, errors.New(c.ca+" holds no PEM certificate")))
		}
	}
	if (c.cert == "") != (c.key == "") {
		return nil, errors.New("cert and key go together")
	} else if c.cert == "" {
		return config, nil
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.certificate() }
	_, err := c.certificate()
	return config, err
}

// requirePrivate keeps an agent from speaking for its host, and from playing etcd. It is for the
// follower alone, since nothing may hold up an operator's stop.
func (c credentials) requirePrivate() error {
	for path, forbidden := range map[string]fs.FileMode{c.ca: 0o022, c.cert: 0o022, c.key: 0o026} {
		if info, err := os.Stat(path); err == nil && info.Mode()&forbidden != 0 {
			return fmt.Errorf("%s has mode %04o, so an agent could fake this host's link; fix: sudo chmod 600 %s", path, info.Mode().Perm(), text.ShellWord(path))
		}
	}
	return nil
}

// certificate judges the dates itself, since etcd's refusal may arrive as a mere broken pipe.
func (c credentials) certificate() (*tls.Certificate, error) {
	cert, certErr := readSmall(c.cert)
	key, keyErr := readSmall(c.key)
	pair, err := tls.X509KeyPair(cert, key)
	switch err = cmp.Or(certErr, keyErr, err); {
	case err != nil:
		return nil, fmt.Errorf("cert and key: %w", err)
	case time.Now().After(pair.Leaf.NotAfter):
		return nil, fmt.Errorf("the certificate %s expired at %s", c.cert, pair.Leaf.NotAfter.Format(time.RFC3339))
	case time.Now().Before(pair.Leaf.NotBefore):
		return nil, fmt.Errorf("the certificate %s is not valid before %s; check the clock", c.cert, pair.Leaf.NotBefore.Format(time.RFC3339))
	}
	return &pair, nil
}

func readSmall(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxCredential+1))
	if len(content) > maxCredential {
		return nil, errors.New(path + " has more than 1 MiB")
	}
	return content, err
}
