package account

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// getent asks every source that the host has, LDAP too, which a static program cannot.
	getent      = "/usr/bin/getent"
	lookupLimit = 10 * time.Second
	keptFor     = 100 * time.Millisecond
	dockerGroup = "docker"
	noGroup     = 65534
)

// LookupAgent is Lookup for a start. It asks meanwhile what DockerSocket is about to.
func LookupAgent(name string) (Account, error) {
	defer meanwhile(func() { _, _ = findGroups(dockerGroup) })()
	return Lookup(name)
}

// meanwhile must be waited for: a child that is left would keep run from splitting its cgroup.
func meanwhile(work func()) (wait func()) {
	var working sync.WaitGroup
	working.Go(work)
	return working.Wait
}

// Lookup finds a user by name or number. A number need not have an account, as in containers.
func Lookup(name string) (Account, error) {
	defer meanwhile(func() { _, _ = groupsOf(name) })() // the answer is used if this proves to be the user's name
	users, err := find("passwd", name)
	if err != nil {
		return Account{}, err
	}
	if len(users) == 0 {
		return withoutAccount(name)
	}
	fields := slices.Concat(users[0], make([]string, 3)) // an entry has four at least
	a := Account{Name: fields[0], Home: fields[5], Shell: fields[6]}
	groups, err := groupsOf(a.Name)
	ids, notNumber := numbers(append(fields[2:4:4], groups...))
	if err = cmp.Or(err, notNumber); err != nil {
		return Account{}, fmt.Errorf("cannot tell the groups of %s: %w", name, err)
	}
	a.UID, a.GID, a.Groups = ids[0], ids[1], ids[1:]
	return a, nil
}

// withoutAccount gives a bare number the group of the same number, unless that is somebody's.
func withoutAccount(name string) (Account, error) {
	number, err := strconv.ParseUint(name, 10, 31)
	if err != nil {
		return Account{}, fmt.Errorf("there is no user %q", name)
	}
	a := Account{Name: name, Home: "/", UID: int(number), GID: int(number)}
	taken, err := findGroups(name)
	if len(taken) > 0 {
		a.GID = noGroup
	}
	return a, err
}

type group struct {
	name    string
	id      int
	members []string
}

func findGroups(keys ...string) (groups []group, err error) {
	entries, err := find("group", keys...)
	for _, fields := range entries {
		if id, err := strconv.Atoi(fields[2]); err == nil {
			groups = append(groups, group{fields[0], id, strings.Split(fields[3], ",")})
		}
	}
	return groups, err
}

func groupsOf(user string) (ids []string, err error) {
	if listed, err := ask("/usr/bin/id", "-G", "--", user); !errors.Is(err, fs.ErrNotExist) {
		return strings.Fields(string(listed)), err
	}
	groups, err := findGroups()
	for _, group := range groups {
		if slices.Contains(group.members, user) {
			ids = append(ids, strconv.Itoa(group.id))
		}
	}
	return ids, err
}

// find returns the entries with these names or numbers, or all of them. A container without
// getent has only the files.
func find(database string, keys ...string) (entries [][]string, err error) {
	content, err := ask(getent, append([]string{database, "--"}, keys...)...)
	asked := !errors.Is(err, fs.ErrNotExist)
	if !asked {
		content, err = os.ReadFile("/etc/" + database)
	}
	exit, _ := errors.AsType[*exec.ExitError](err)
	if notFound := errors.Is(err, fs.ErrNotExist) || exit != nil && exit.ExitCode() == 2; err != nil && !notFound {
		return nil, fmt.Errorf("cannot look up %s in the %s database: %w", strings.Join(keys, ", "), database, err)
	}
	for line := range strings.Lines(string(content)) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), ":")
		if len(fields) >= 4 && (asked || keys == nil || slices.Contains(keys, fields[0]) || slices.Contains(keys, fields[2])) {
			entries = append(entries, fields)
		}
	}
	return entries, nil
}

var recent sync.Map // of questions and their answers

// ask keeps an answer for a moment. One start has the same few questions several times, and each takes a process.
func ask(program string, args ...string) ([]byte, error) {
	question := strings.Join(append(args, program), "\x00")
	answer, _ := recent.LoadOrStore(question, sync.OnceValues(func() ([]byte, error) {
		defer time.AfterFunc(keptFor, func() { recent.Delete(question) })
		return askAfresh(program, args)
	}))
	return answer.(func() ([]byte, error))()
}

func askAfresh(program string, args []string) ([]byte, error) {
	limited, cancel := context.WithTimeout(context.Background(), lookupLimit)
	defer cancel()
	command := exec.CommandContext(limited, program, args...)
	command.Env, command.Stdin, command.WaitDelay = []string{}, strings.NewReader(""), lookupLimit
	answer, err := command.Output()
	if limited.Err() != nil {
		err = fmt.Errorf("%s gave no answer in %s", program, lookupLimit)
	}
	return answer, err
}

func numbers(words []string) (ids []int, err error) {
	for _, word := range words {
		id, notNumber := strconv.Atoi(word)
		ids, err = append(ids, id), cmp.Or(err, notNumber)
	}
	return ids, err
}
