"""HMM scans in numba, on float64 logarithms."""

import numpy as np
import torch

from imunet.ops.cpu.runtime import kernel


@kernel
def _forward(ll, la, init, n, filt, pred):
    k = ll.shape[1]
    total = 0.0
    for t in range(n):
        for j in range(k):
            if t == 0:
                pred[0, j] = np.log(np.float64(init[j]))
            else:
                top = -1e300
                for i in range(k):
                    top = max(top, filt[t - 1, i] + la[i, j])
                s = 0.0
                for i in range(k):
                    if filt[t - 1, i] + la[i, j] - top > -40:
                        s += np.exp(filt[t - 1, i] + la[i, j] - top)
                pred[t, j] = top + np.log(s)
        top = -1e300
        for j in range(k):
            top = max(top, pred[t, j] + ll[t, j])
        s = 0.0
        for j in range(k):
            s += np.exp(pred[t, j] + ll[t, j] - top)
        level = top + np.log(s)
        total += level
        for j in range(k):
            filt[t, j] = pred[t, j] + ll[t, j] - max(level, -1e300)
    return total


@kernel
def _run(ll, la, init, lengths, seed, out, counts, total, backward):
    k = ll.shape[2]
    filt, pred = np.empty(ll.shape[1:]), np.empty(ll.shape[1:])
    for b in range(len(ll)):
        n = lengths[b]
        total[b] = _forward(ll[b], la, init[b], n, filt, pred)
        for t in range(n - 1, -1, -1):
            for i in range(k):
                if t == n - 1 or not backward:
                    out[b, t, i] += seed[b] * np.exp(filt[t, i])
                else:
                    for j in range(k):
                        if filt[t, i] + la[i, j] > -np.inf:
                            flow = np.exp(filt[t, i] + la[i, j] - pred[t + 1, j]) * out[b, t + 1, j]
                            counts[i, j] += flow
                            out[b, t, i] += flow


def hmm_adjoint(ll, transition, initial, lengths, seed, sources, backward=True):
    out = torch.zeros(ll.shape, dtype=torch.float64)
    if sources is not None:
        out += sources
    counts, total = torch.zeros(transition.shape, dtype=torch.float64), torch.empty(len(ll), dtype=torch.float64)
    args = (ll, transition.double().log(), initial, lengths, seed, out, counts, total)
    _run(*(x.detach().contiguous().numpy() for x in args), backward)
    return out.to(ll.dtype), counts.to(ll.dtype), total.to(ll.dtype)


def hmm_filter(ll, *model):
    return hmm_adjoint(ll, *model, ll.new_ones(len(ll)), None, False)[::2]


def hmm_smooth(ll, *model):
    return hmm_adjoint(ll, *model, ll.new_ones(len(ll)), None)[::2]


@kernel
def _viterbi(ll, la, init, lengths, path, total):
    k = ll.shape[2]
    origins, score, ahead = np.zeros(ll.shape[1:], np.int32), np.empty(k), np.empty(k)
    for b in range(len(ll)):
        for j in range(k):
            ahead[j] = init[b, j]
        for t in range(lengths[b]):
            for j in range(k):
                score[j] = ahead[j] + ll[b, t, j]
            for j in range(k):
                ahead[j] = -np.inf
                for i in range(k):
                    if score[i] + la[i, j] > ahead[j]:
                        ahead[j], origins[t, j] = score[i] + la[i, j], i
        state = 0
        for j in range(k):
            if score[j] > score[state]:
                state = j
        total[b] = score[state] if lengths[b] else 0
        for t in range(lengths[b] - 1, -1, -1):
            path[b, t] = state
            state = origins[t - 1, state]


def hmm_viterbi(ll, transition, initial, lengths):
    path, total = torch.full(ll.shape[:2], -1), ll.new_empty(len(ll))
    args = (ll, transition.double().log(), initial.double().log(), lengths, path, total)
    _viterbi(*(x.detach().contiguous().numpy() for x in args))
    return path, total
