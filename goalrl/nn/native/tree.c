// The bookkeeping of a batch of search trees. `learners/muzero/tree.py` defines it in NumPy.
//
// Arrays are [nodes, roots] or [nodes, roots, actions]. Node 0 is the root, and simulation n adds
// node n.

#include <math.h>

typedef struct {
    long roots, actions, gumbel;
    float visit_offset, value_scale, exploration, exploration_base;
    long *parents, *moves, *children;
    float *values, *rewards, *discounts, *logits, *priors, *visits, *totals, *lowest, *highest;
    float *root_scores, *wanted_visits, *scores;
} Tree;

static float largest(const float *values, long count) {
    float most = -INFINITY;
    for (long index = 0; index < count; index++)
        most = values[index] > most ? values[index] : most;
    return most;
}

static void softmax(const float *logits, float *shares, long count) {
    float most = largest(logits, count), sum = 0;
    for (long index = 0; index < count; index++)
        sum += shares[index] = expf(logits[index] - most);
    for (long index = 0; index < count; index++)
        shares[index] /= sum;
}

static long choose(const Tree *tree, long node, long root, float wanted) {
    long count = tree->actions, place = node * tree->roots + root, first = place * count;
    const float *visits = tree->visits + first, *totals = tree->totals + first;
    const float *priors = tree->priors + first, *logits = tree->logits + first;
    float all = 0, seen = 1e-30f, mean = 0, *scores = tree->scores;
    for (long action = 0; action < count; action++)
        if (visits[action]) {
            all += visits[action];
            seen += priors[action];
            mean += priors[action] * totals[action] / visits[action];
        }
    float mixed = (tree->values[place] + all * mean / seen) / (1 + all);
    float lowest = tree->lowest[root], span = tree->highest[root] - lowest + 1e-6f;
    for (long action = 0; action < count; action++)
        scores[action] = ((visits[action] ? totals[action] / visits[action] : mixed) - lowest) / span;
    if (!tree->gumbel) {
        float base = tree->exploration_base;
        float reach = sqrtf(all + 1) * (tree->exploration + logf((all + base + 1) / base));
        for (long action = 0; action < count; action++)
            scores[action] = logits[action] == -INFINITY
                                 ? -INFINITY
                                 : scores[action] + reach * priors[action] / (1 + visits[action]);
    } else {
        float weight = (tree->visit_offset + largest(visits, count)) * tree->value_scale;
        const float *added = node ? logits : tree->root_scores + first;
        for (long action = 0; action < count; action++)
            scores[action] = added[action] + weight * scores[action];
        if (node)
            softmax(scores, scores, count);
        for (long action = 0; action < count; action++)
            scores[action] = node                       ? scores[action] - visits[action] / (1 + all)
                             : visits[action] == wanted ? scores[action]
                                                        : -INFINITY;
    }
    long best = 0;
    for (long action = 1; action < count; action++)
        best = scores[action] > scores[best] ? action : best;
    return best;
}

void descend(const Tree *tree, long added) {
    for (long root = 0; root < tree->roots; root++) {
        long node = 0, action, *child, place = added * tree->roots + root;
        for (;; node = *child) {
            action = choose(tree, node, root, tree->wanted_visits[place]);
            child = tree->children + (node * tree->roots + root) * tree->actions + action;
            if (!*child)
                break;
        }
        *child = added;
        tree->parents[place] = node;
        tree->moves[place] = action;
    }
}

void back_up(const Tree *tree, long added) {
    for (long root = 0; root < tree->roots; root++) {
        long place = added * tree->roots + root, count = tree->actions;
        softmax(tree->logits + place * count, tree->priors + place * count, count);
        for (float value = tree->values[place]; place != root;) {
            value = tree->rewards[place] + tree->discounts[place] * value;
            long parent = tree->parents[place] * tree->roots + root;
            long edge = parent * count + tree->moves[place];
            tree->totals[edge] += value;
            tree->visits[edge] += 1;
            float mean = tree->totals[edge] / tree->visits[edge];
            tree->lowest[root] = mean < tree->lowest[root] ? mean : tree->lowest[root];
            tree->highest[root] = mean > tree->highest[root] ? mean : tree->highest[root];
            place = parent;
        }
    }
}
