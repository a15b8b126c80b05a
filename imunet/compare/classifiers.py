"""scikit-learn's classifiers by name."""

from typing import Any

from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from imunet.errors import InputError

CLASSIFIERS: dict[str, tuple[type, dict[str, Any]]] = {
    "svm": (SVC, {}),
    "knn": (KNeighborsClassifier, {}),
    "decision_tree": (DecisionTreeClassifier, {}),
    "entropy_tree": (DecisionTreeClassifier, {"criterion": "entropy"}),
    "random_forest": (RandomForestClassifier, {}),
    "naive_bayes": (GaussianNB, {}),
    "logistic_regression": (LogisticRegression, {"max_iter": 1000}),
    "gradient_boosting": (HistGradientBoostingClassifier, {}),
}


def make_classifier(name: str, seed: int = 0, **settings: Any) -> Pipeline:
    """A seeded classifier behind a standard scaler. `settings` go to its step, which is called `classifier`."""
    if name not in CLASSIFIERS:
        raise InputError(f"no classifier is called {name!r}; choose from {', '.join(CLASSIFIERS)}")
    kind, defaults = CLASSIFIERS[name]
    classifier = kind(**defaults)
    if unknown := sorted(set(settings) - set(classifier.get_params())):
        raise InputError(f"{name} has no setting {unknown[0]!r}; choose from {', '.join(classifier.get_params())}")
    if "random_state" in classifier.get_params():
        classifier.set_params(random_state=seed)
    return Pipeline([("scaler", StandardScaler()), ("classifier", classifier.set_params(**settings))])
