package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// No input is known to make the hook panic, so the black-box tests cannot show this.
func TestAPanicInTheHookBecomesAnErrorToBlockWith(t *testing.T) {
	require.NoError(t, guarded(func() error { return nil }))
	require.EqualError(t, guarded(func() error { panic("a bug") }), "the hook failed: a bug")
}
