package wall_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"forgejo.internal/red-queen-architecture/control-plane/controlplane/e2e/rig"
)

// searchScene has every kind of folder. Its start runs a script in the data's folder first, with mounts of its own.
func searchScene(t *testing.T) (start func(script string) rig.Result) {
	s := newScene(t, "home/mount", "srv/reports/build", "ticks", "alias")
	s.profile("agent", "[files]\nscratch = ['@/home', '@/srv/reports/build']\nguarded = ['@/srv/reports']\nadd_only = ['@/ticks']")
	return func(script string) rig.Result {
		const prelude = `umask 0; top=$PWD; descend() { mkdir -p $1; cd -P $1; }; `
		return rig.Run(t, rig.Inside(t, "cd "+s.data+"; "+prelude+script+"; cd /", s.Confined("agent", "echo", "ran")...)...)
	}
}

// unserved makes a mount with no server. Root is refused at once if it is another user's, and else waits for ever.
// With the kernel's newer calls, mount would look at it first, and give up.
func unserved(uid string) string {
	return "exec 9<>/dev/fuse; LIBMOUNT_FORCE_MOUNT2=always mount -i -t fuse none home/mount -o fd=9,rootmode=40000,group_id=0,user_id=" + uid + "; "
}

func TestTheSearchForHardLinksRefusesNoStartWithoutOne(t *testing.T) {
	for name, script := range map[string]string{
		"a mount that hangs":           unserved("0") + "cd ticks; seq 2000 | xargs touch", // so that the search gets there
		"another user's mount":         unserved("4343") + "touch srv/reports/one; ln srv/reports/one srv/reports/two",
		"links in a scratch elsewhere": "mount --bind srv alias; touch srv/reports/build/one; ln srv/reports/build/one srv/reports/build/two",
	} {
		t.Run(name, func(t *testing.T) { searchScene(t)(script).OK("ran") })
	}
}

func TestAHardLinkIsFoundBelowTheLongestPath(t *testing.T) {
	const below = `cd srv/reports; for n in $(seq 17); do descend $(printf %0250d $n); done; touch file`
	start := searchScene(t)
	start(below).OK("ran")
	require.Empty(t, start(below+"; ln file $top/home/link").Exits(1, "home/link is a hard link to"))
}

func TestAFolderBelowAThousandRefusesTheStartIfItCouldHoldALink(t *testing.T) {
	const below = `cd home; descend $(yes d/ | head -n 1001 | tr -d '\n')`
	start := searchScene(t)
	start(below).OK("ran")
	require.Empty(t, start(below+"; touch $top/ticks/file; ln $top/ticks/file link").Exits(1, "cannot search", "1,000 folders"))
}
