// Plain labels for the server's names of methods and signals. Any other name shows as it is.

const LABELS = new Map(
  Object.entries({
    active: "During a visit",
    again: "Take again",
    away: "When away",
    blend: "Blend",
    boost: "Boost",
    came_next: "Came next",
    content: "Content",
    dislikes: "Near a dislike",
    factors: "Predicted rating",
    filler: "Filler",
    item_cf: "Item neighbours",
    item_neighbours: "Item neighbours",
    later: "For later",
    new: "Newest",
    newcomer: "New item",
    next: "Next up",
    own_items: "Own items",
    pin: "Pinned",
    place: "Mixing",
    popular: "Popular",
    similar_items: "Similar items",
    tags: "Tags",
    taste: "Taste",
    together: "Taken together",
    top_rated: "Top rated",
    trending: "Trending",
    trending_minutes: "Last minutes",
    user_cf: "User neighbours",
    user_neighbours: "User neighbours",
  }),
);

export const labelOf = (name) => LABELS.get(name) ?? name;
