"""How often the lasso selects each feature, over 1,000 resamples in one `vmap`."""

import jax
import numpy as np

import jaxreg

rng = np.random.default_rng(0)
X = rng.standard_normal((200, 12))
y = X[:, :3] @ [1.0, -0.7, 0.5] + rng.standard_normal(200)

# A resample is a vector of counts, so X itself is shared.
counts = rng.multinomial(len(X), np.full(len(X), 1 / len(X)), size=1000)
fits = jax.vmap(lambda weights: jaxreg.fit(X, y, 0.15, sample_weight=weights))(counts)

frequency = (fits.coef != 0).mean(axis=0)
for column, share in enumerate(frequency):
    print(f"column {column:2}: {share:4.0%}")
