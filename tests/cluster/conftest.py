from tests.cluster.support import INSIDE

collect_ignore = [] if INSIDE else ["inside"]
