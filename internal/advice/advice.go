// Package advice keeps what is wrong apart from what to do about it.
package advice

import "errors"

type advisedError struct {
	problem error
	advice  string
}

func (e advisedError) Error() string { return e.problem.Error() + "; " + e.advice }

func (e advisedError) Unwrap() error { return e.problem }

// With returns an error that reads as the problem, a semicolon and the advice.
func With(problem error, advice string) error { return advisedError{problem, advice} }

// Split returns the two parts of an error of [With]. Any other is all problem.
func Split(err error) (problem, advice string) {
	if e, ok := errors.AsType[advisedError](err); ok {
		return e.problem.Error(), e.advice
	}
	return err.Error(), ""
}
