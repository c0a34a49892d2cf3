# Makes a copy of the Session's source in which each Bug can be switched on. If a pattern no longer
# matches, its bug is not planted, and planted_bugs_test fails.
1i #include "tests/simulation/simulation.h"
1i #define PLANTED(bug) (xrcbus::simulation::planted_bug == xrcbus::simulation::Bug::bug)
s/streams_\[i\]\.out\.Rewind();/if (!PLANTED(kNoResend)) &/
s/credit_->RepeatAccounts(\*subscription);/if (!PLANTED(kForgetsAccounts)) &/
s/subscriptions_\.Resend();/if (!PLANTED(kForgetsSubscribe)) &/
s/publisher_\.Reclaim();/if (!PLANTED(kLeaksSendBuffers)) &/
s/connection_->last_loan();/PLANTED(kIgnoresLoans) ? 0 : &/
s/\(inbox_\.Hold(frame, generation_, \*connection_, buffer)\)) return;/\1) return PLANTED(kReleasesEarly) ? connection_->Release(buffer) : void();/
