"""Checks the form of rounds as they run, and then that they solve their spec."""

from itertools import groupby

from meshdsl.collectives import checker


def check(spec, rounds, ranks):
    rows = []
    for number, transfers in enumerate(rounds):
        _check_form(transfers, spec.itemsize)
        rows += [
            checker.TransferRow(number, source, target, span.start, span.stop, combines)
            for source, target, _, spans, combines in transfers
            for span in spans
        ]
    checker.check(spec, rows, ranks)


def _check_form(transfers, itemsize):
    assert len(transfers), "a round is empty"
    payloads = [[x.nbytes for x in segments] for _, segments in groupby(transfers, key=lambda x: x[:2])]
    assert len({each[:2] for each in transfers}) == len(payloads), "a pair has two payloads"
    assert all(set(each[:-1]) <= {max(each)} for each in payloads), "a payload is cut unevenly"
    assert all(0 < each.nbytes == sum(map(len, each.spans)) * itemsize for each in transfers)
