package clock

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// ParseMoment reads a time in the past, in this zone unless it names one. It returns the first and the
// last second of what was typed, so that a date is a whole day. Today and yesterday are now's.
func ParseMoment(typed string, now time.Time, zone *time.Location) (first, last time.Time, err error) {
	if ago, err := ParseSpan(strings.TrimSuffix(typed, " ago")); err == nil {
		moment := now.Add(-ago).Truncate(time.Second)
		return moment, moment, nil
	}
	if back, named := map[string]int{"today": 0, "yesterday": 1}[strings.ToLower(typed)]; named {
		first = time.Date(now.Year(), now.Month(), now.Day()-back, 0, 0, 0, 0, now.Location())
		return first, first.AddDate(0, 0, 1).Add(-time.Second), nil
	}
	if date, err := time.ParseInLocation(time.DateOnly, typed, zone); err == nil {
		return date, date.AddDate(0, 0, 1).Add(-time.Second), nil
	}
	if moment, form := parseDateTime(typed, zone); strings.Contains(form, ":05") {
		return moment, moment, nil
	} else if form != "" {
		return moment, moment.Add(time.Minute - time.Second), nil
	}
	return first, last, errors.New("write a time like 2h, yesterday, 2027-01-31 or 2027-01-31T14:00")
}

// ParseUntil reads when a grant ends, in now's zone unless it names one, as the time left from now.
// A time of day is today's: taking a past one for tomorrow's would turn a slip into a day's grant.
func ParseUntil(typed string, now time.Time) (time.Duration, error) {
	dated := strings.TrimSpace(typed)
	if strings.Index(dated, ":") <= len("15") {
		dated = now.Format(time.DateOnly) + "T" + dated
	}
	end, form := parseDateTime(dated, now.Location())
	if form == "" {
		return 0, errors.New("write a time like 16:00 or 2027-01-31T16:00")
	}
	if asTyped, _ := parseDateTime(dated, time.UTC); asTyped.Format(form) != end.Format(form) {
		return 0, fmt.Errorf("the change to summer time skips %s", typed)
	}
	if earlier := end.Add(-time.Hour); earlier.Format(form) == end.Format(form) && earlier.After(now) {
		end = earlier // the hour that comes twice
	}
	switch left := end.Sub(now); {
	case left < time.Second:
		return 0, fmt.Errorf("%s has passed, since it is %s; for another day, add the date: %s",
			typed, now.Format("15:04 MST"), now.AddDate(0, 0, 1).Format(time.DateOnly)+end.Format("T15:04"))
	case left > MaxSpan:
		return 0, fmt.Errorf("%s is more than %s away", typed, Span(MaxSpan.Milliseconds()))
	default:
		return left, nil
	}
}

// parseDateTime also returns the form that fitted, or "".
func parseDateTime(typed string, zone *time.Location) (time.Time, string) {
	typed = strings.ToUpper(strings.Replace(typed, " ", "T", 1))
	for _, clock := range []string{"15:04:05", "15:04"} {
		for _, offset := range []string{"", "Z07:00", "Z0700", "Z07"} {
			form := "2006-01-02T" + clock + offset
			if moment, err := time.ParseInLocation(form, typed, zone); err == nil {
				return moment, form
			}
		}
	}
	return time.Time{}, ""
}
