"""From terms to labels with Naive Bayes: the shortlist, EGIA, and the answer."""
