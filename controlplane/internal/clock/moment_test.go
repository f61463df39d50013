package clock

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/require"
)

func TestTheEndOfAGrantByTheClock(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	for _, c := range []struct{ now, typed, want string }{
		{"2027-01-02 09:30", "16:00", "6h30m0s"},
		{"2027-01-02 09:00", "9:30", "30m0s"},
		{"2027-01-02 09:30", "16:00Z", "7h30m0s"},
		{"2027-01-02 09:30", "2027-01-03 09:30:15", "24h0m15s"},
		{"2027-01-02 09:30", "2027-01-02T09:30-05:00", "6h0m0s"},
		{"2027-03-28 01:00", "04:00", "2h0m0s"},
		{"2027-03-28 01:00", "02:30", "skips"},
		{"2027-10-31 01:00", "02:30", "1h30m0s"},
		{"2027-01-02 09:30", "09:30", "add the date: 2027-01-03T09:30"},
		{"2027-01-02 09:30", "2100-01-01T00:00", "more than 3650d"},
		{"2027-01-02 09:30", "2027-01-03", "write a time"},
		{"2027-01-02 09:30", "16", "write a time"},
		{"2027-01-02 09:30", "24:30", "write a time"},
		{"2027-01-02 09:30", "", "write a time"},
	} {
		now, err := time.ParseInLocation("2006-01-02 15:04", c.now, berlin)
		require.NoError(t, err)
		if left, err := ParseUntil(c.typed, now); err != nil {
			require.ErrorContains(t, err, c.want, c)
		} else {
			require.Equal(t, c.want, left.String(), c)
		}
	}
}

func TestYesterdayIsAWholeLocalDay(t *testing.T) {
	first, last, err := ParseMoment("Yesterday", time.Date(2027, 1, 1, 0, 30, 0, 0, time.FixedZone("", 3600)), time.UTC)
	require.NoError(t, err)
	require.Equal(t, "2026-12-30 23:00:00 to 2026-12-31 22:59:59", first.UTC().Format(time.DateTime)+" to "+last.UTC().Format(time.DateTime))
}
