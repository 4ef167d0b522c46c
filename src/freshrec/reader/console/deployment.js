// The last thing known of the deployment, for every panel to read.

const SERVING = ["ready", "behind", "log_outage"];
const FILLING = ["refreshing", "store_outage"];

export const deployment = {
  status: null, // the last answer of /v1/status
  schema: null, // the function from `api.schemas`
  shelves: [], // the last answer of /v1/shelves
  ratingRange: null, // the lowest and highest rating that workers have learned
  // A text that changes whenever workers fill the store again, or "" while it may lack lists
  serving: "",
};

export function noteStatus(status) {
  const { workers } = status;
  const serving = workers.filter((worker) => SERVING.includes(worker.status));
  const filling = workers.some((worker) => FILLING.includes(worker.status));
  deployment.status = status;
  deployment.serving = filling ? "" : serving.map(({ id, store_epoch }) => id + store_epoch).join();
  if (serving.length) deployment.ratingRange = serving[0].rating_range;
}

/**
 * Gives a function that is told whether each answer of a panel has content, and says whether to
 * believe it. The status lags behind the store, so emptiness counts only when it is seen twice
 * while the same workers serve.
 */
export function emptinessCheck() {
  let emptyWhile;
  return (hasContent) => {
    const again = deployment.serving !== "" && deployment.serving === emptyWhile;
    emptyWhile = !hasContent && deployment.serving;
    return Boolean(hasContent) || again;
  };
}
