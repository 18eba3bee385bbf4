"""The array baselines in plain NumPy, one mixture at a time, from the equations of their papers.

Spectra are ``(bin, channel, frame)``, and matrices ``(bin, row, column)``. Everything keeps the
precision of its input, and nothing is loaded, floored or rescaled unless it says so.
"""

import numpy as np


def adjoint(A):
    return A.conj().mT


def power(Z):
    return Z.real**2 + Z.imag**2


def weighted_covariance(X, weight):
    return (X * weight[..., None, :]) @ adjoint(X) / X.shape[-1]


def projected(W, V):
    """Iterative projection (Ono, 2011). ``V[n]`` is output n's weighted covariance."""
    W, eye = W.copy(), np.eye(W.shape[-1], dtype=W.dtype)
    for n in range(len(V)):
        w = np.linalg.solve(W @ V[n], eye[:, [n]])
        W[:, n] = (w / np.sqrt((adjoint(w) @ V[n] @ w).real))[..., 0].conj()
    return W


def steered(W, X, weights):
    """Iterative source steering (Scheibler and Ono, 2020), on the frames of the outputs."""
    Y = W @ X
    for k in range(W.shape[1]):
        y = Y[:, [k]]
        weighted_power = (weights * power(y)).mean(-1)
        v = (weights * Y * y.conj()).mean(-1) / weighted_power
        v[:, k] = 1 - weighted_power[:, k] ** -0.5
        W, Y = W - v[..., None] * W[:, [k]], Y - v[..., None] * y
    return W


def updated(W, X, weights, update):
    if update == "iss":
        return steered(W, X, weights)
    return projected(W, [weighted_covariance(X, weight) for weight in weights.swapaxes(0, 1)])


def dereverberated(X, W, weights, taps, delay, loading):
    """``X`` less the prediction from its past that minimises ``Σ weights |W x − G past|²``.

    The covariance of the past, whitened, is loaded by a share of its mean diagonal.
    """
    frames = X.shape[-1]
    Z = np.linalg.inv(np.linalg.cholesky(X @ adjoint(X))) @ X
    past = np.concatenate(
        [np.pad(Z, [(0, 0), (0, 0), (lag, 0)])[..., :frames] for lag in range(delay, delay + taps)], 1
    )
    Y, past_adjoint = W @ X, adjoint(past)
    for n in range(W.shape[1]):
        weighted = past * weights[:, [n]]
        R = weighted @ past_adjoint
        R += (
            loading * np.einsum("fii->f", R)[:, None, None] / R.shape[-1] * np.eye(R.shape[-1], dtype=R.dtype)
        )
        g = np.linalg.solve(R, weighted @ adjoint(Y[:, [n]]))
        Y[:, [n]] -= adjoint(g) @ past
    return np.linalg.inv(W) @ Y


def ilrma(X, W, T, V, iterations, update="ip", taps=0, delay=0, loading=0.01):
    """Kitamura et al. (2016), and with taps Ikeshita et al. (2019): the outputs, at the first channel.

    ``T`` is ``(source, bin, basis)`` and ``V`` ``(source, basis, frame)``.
    """
    dry = X
    for _ in range(iterations):
        P = power(W @ dry).swapaxes(0, 1)
        R = T @ V
        T = T * np.sqrt(((P / R**2) @ V.mT) / ((1 / R) @ V.mT))
        R = T @ V
        V = V * np.sqrt((T.mT @ (P / R**2)) / (T.mT @ (1 / R)))
        weights = 1 / (T @ V).swapaxes(0, 1)
        W = updated(W, dry, weights, update)
        if taps:
            dry = dereverberated(X, W, weights, taps, delay, loading)
    return np.linalg.inv(W)[:, 0, :, None] * (W @ dry)


def fastmnmf(X, Q, g, W, H, noise, iterations, update="ip", taps=0, delay=0, refit_every=1, loading=0.01):
    """Sekiguchi et al. (2020), and with taps (2022): each source's part of ``X``, ``(source, *X.shape)``.

    ``g`` is ``(channel, source)``, and ``W`` and ``H`` are as ILRMA's ``T`` and ``V``. ``noise`` is
    gpusep's steady variance, ``(channel, bin, 1)``; zero gives the papers' model.
    """

    def variance():
        return np.tensordot(g, W @ H, 1) + noise

    def parts():
        Y = variance()
        return P / Y**2, 1 / Y

    dry = X
    for done in range(1, iterations + 1):
        P = np.ascontiguousarray(power(Q @ dry).swapaxes(0, 1))
        over, under = (np.tensordot(g.T, part, 1) @ H.mT for part in parts())
        W = W * np.sqrt(over / under)
        over, under = (W.mT @ np.tensordot(g.T, part, 1) for part in parts())
        H = H * np.sqrt(over / under)
        gradient = parts()
        over, under = (part.sum(-1, keepdims=True) for part in gradient)
        noise = noise * np.sqrt(over / under)
        over, under = (np.tensordot(part, W @ H, [(1, 2), (1, 2)]) for part in gradient)
        g = g * np.sqrt(over / under)
        weights = 1 / variance().swapaxes(0, 1)
        Q = updated(Q, dry, weights, update)
        if taps and (done % refit_every == 0 or done == iterations):
            dry = dereverberated(X, Q, weights, taps, delay, loading)
    shares = g.T[..., None, None] * (W @ H)[:, None] / variance()
    return np.linalg.inv(Q) @ (shares.swapaxes(1, 2) * (Q @ dry))


def online_auxiva(X, sources, forgetting, iterations, contrast="gauss", prior=0.003, loading=1e-5):
    """Taniguchi et al. (2014), with gpusep's running level, subspace and projection back to channel 0."""
    bins, channels, frames = X.shape
    eye = np.tile(np.eye(channels, dtype=X.dtype), (bins, 1, 1))
    E, W, C = eye[:, :sources], eye[:, :sources, :sources], prior * eye
    V, Y, heard = np.stack([prior * W] * sources), [], 0
    for t in range(frames):
        x = X[..., [t]]
        heard = heard + power(x).mean(1, keepdims=True)
        z = x / np.sqrt(heard / (t + 1))
        C = forgetting * C + (1 - forgetting) * z * adjoint(z)
        if sources < channels:
            EC = E @ (C + loading * np.trace(C, axis1=1, axis2=2)[:, None, None] * eye)
            E = np.linalg.solve(EC @ adjoint(E), EC)
            E = np.linalg.solve(np.linalg.cholesky(E @ adjoint(E)), E)
            z = E @ z
        before, outer = forgetting * V, z * adjoint(z)
        for _ in range(iterations):
            r = power(W @ z).mean(0)[..., None, None]
            V = before + (1 - forgetting) / (r if contrast == "gauss" else np.sqrt(r)) * outer
            W = projected(W, V)
        B = W @ E
        cross = C @ adjoint(B)
        Y.append(cross[:, 0] / np.einsum("fnm,fmn->fn", B, cross) * (B @ x)[..., 0])
    return np.stack(Y, -1)


def cacgmm(X, masks, iterations, prior_axis, noise_share=None):
    """EM for complex angular central Gaussians (Ito et al., 2016). ``masks`` are ``(talker, bin, frame)``.

    With ``noise_share`` ``(bin, frame)``, one more class has that prior, and is fitted once.
    """
    Z, M = X / np.linalg.norm(X, axis=1, keepdims=True), X.shape[1]

    def fitted(weight):
        B = weighted_covariance(Z, weight)
        form = (Z.conj() * np.linalg.solve(B, Z)).sum(-2).real
        return form**-M / np.linalg.det(B).real[..., None], form

    speech = 1 if noise_share is None else 1 - noise_share
    noise = 0 if noise_share is None else noise_share * fitted(noise_share**2 * speech)[0]
    weight = masks * speech
    for _ in range(iterations):
        prior = masks.mean(prior_axis, keepdims=True) + 1e-4
        density, form = fitted(weight)
        joint = speech * prior / prior.sum(0) * density
        masks = joint / (joint.sum(0) + noise)
        weight = masks / form
    return masks


def full_rank_wiener(X, v, R):
    """Each class's image ``(class, bin, channel, frame)``, and the log likelihood (Duong et al., 2010)."""
    total = np.einsum("nft,nfij->ftij", v, R)
    u = np.linalg.solve(total, X.mT[..., None])[..., 0]
    likelihood = -(np.linalg.slogdet(total)[1] + (X.mT.conj() * u).sum(-1).real).mean()
    return np.einsum("nft,nfij,ftj->nfit", v, R, u), likelihood
