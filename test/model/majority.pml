/*
 * The protocol of docs/majority.md, for three voters.  test/model/majority.pl checks it.
 *
 * One transaction writes, while sites race to change the members, and recovery
 * settles what is prepared.  A ballot gets the promises of any two voters in one step,
 * and the acceptance of some of those in another; that covers a third that is down,
 * frozen or cut off, and a proposer that is lost.  A crash also loses locks
 * and unprepared work.  The commit is one that the voters may decide.
 *
 * The environment gives the first MEMBERS, 7 for all or 3 for two; BALLOTS, the number of
 * attempts to change them, up to 3; VERDICTS, of attempts to decide the commit, or 0 for a
 * commit in one step; and WITHOUT, a safeguard to leave out, or 0.
 */

#define FENCE		1			/* a promise ends the old epoch */
#define WAIT		2			/* readers wait for prepared transactions */
#define VOTE_CHECK	3			/* the epoch is checked again with the votes */
#define ACCEPT		4			/* a majority accepts before the origin commits */
#define EXPEL		5			/* a lost origin is expelled before others commit */
#define LOCK_OUT	6			/* a newcomer locks pins out of its source */
#define LOCK_CHECK	7			/* and sees that no crash has lost that lock */
#define OWN_PROMISE	8			/* it knows whether it has joined already */
#define KEEP		9			/* a verdict is kept while the origin runs */
#define LEARN		10			/* members know of an epoch before it is used */
#define ADOPT		11			/* a ballot adopts what has been accepted */
#define uses(safeguard) (without != safeguard)

#define EPOCHS 5
#define BIT(s) (1 << (s))
#define IN(s, set) (((set) & BIT(s)) != 0)
#define MAJORITY(set) ((set) == 3 || (set) >= 5)
#define EACH for (i : 0 .. 2)

mtype = {PINNED, PREPARED, COMMIT, ABORT};

byte without, ballots, verdicts;

/* Each voter's register of members, and the members that were in fact chosen. */
byte epoch[3], promised[3], accepted[3], proposal[3];
byte members[EPOCHS];

#define OVER(s, e) (epoch[s] > e || (epoch[s] == e && promised[s] != 0 && uses(FENCE)))
#define CONFIRMS(s, e) (!IN(s, members[e]) || (!OVER(s, e) && (epoch[s] == e || !uses(LEARN))))

/* The transaction: its part at each site, and each voter's register of its verdict. */
byte origin;
mtype part[3];
bool running, may_commit, decided;
byte v_promised[3], v_accepted[3];
mtype v_proposal[3], verdict;
byte has;						/* the copies that have its write */
bool seen;						/* by a client */
byte pinned;					/* the members that it uses */
bool overtaken;					/* by a statement that may not have met its locks */

/* The process that has locked pins out of each site, or 0. */
byte locker[3];

hidden byte i, j, best, granted, usable;

inline any_members(set)
{
	if :: set = 1 :: set = 2 :: set = 3 :: set = 4 :: set = 5 :: set = 6 :: set = 7 fi;
	set = ((set & members[view]) != 0 -> set & members[view] : members[view])
}

inline any_pair(set)
{
	if :: set = 3 :: set = 5 :: set = 6 fi
}

/* Those that promised, or only one of them. */
inline some_of(set)
{
	if :: skip :: set = set & (set - 1) :: set = set & ~(set - 1) fi
}

inline any_site(s)
{
	if :: s = 0 :: s = 1 :: s = 2 fi
}

inline learn(s, e)
{
	if
	:: epoch[s] < e -> epoch[s] = e; promised[s] = 0; accepted[s] = 0; proposal[s] = 0
	:: else
	fi
}

/* ballot_prepare.  Leaves "number" 0 unless it succeeds. */
inline prepare(is_joining)
{
	any_pair(heard);
	d_step {
		EACH { number = (IN(i, heard) && promised[i] > number -> promised[i] : number) }
		number++;
		granted = 0; best = 0;
		EACH {
			if
			:: IN(i, heard) ->
				learn(i, view);
				if
				:: epoch[i] == view && promised[i] < number -> promised[i] = number; granted = granted | BIT(i)
				:: else
				fi;
				if
				:: epoch[i] == view && accepted[i] > best && uses(ADOPT) -> best = accepted[i]; adopted = proposal[i]
				:: else
				fi
			:: else
			fi
		}
		number = (MAJORITY(granted) && (!is_joining || IN(newcomer, granted) || !uses(OWN_PROMISE)) -> number : 0);
		heard = (number != 0 -> heard : 0)
	}
}

/* ballot_propose.  Voters learn the result later, if at all. */
inline propose(answer)
{
	some_of(heard);
	d_step {
		granted = 0;
		EACH {
			if
			:: IN(i, heard) && epoch[i] <= view ->
				learn(i, view);
				if
				:: promised[i] <= number ->
					promised[i] = number; accepted[i] = number; proposal[i] = answer;
					granted = granted | BIT(i)
				:: else
				fi
			:: else
			fi
		}
		if
		:: MAJORITY(granted) ->
			assert(members[view + 1] == 0 || members[view + 1] == answer);	/* one set of members */
			members[view + 1] = answer
		:: else
		fi;
		heard = 0
	}
}

#define STANDS(s) (!IN(s, survivors) || (!OVER(s, view) && part[s] != PREPARED))
#define MEMBERS_STAND (STANDS(0) && STANDS(1) && STANDS(2))
#define CAN_LOCK_OUT(s) (part[s] == 0 && locker[s] == 0)

/* mend_members, expel_origin and ddb.catch_up.  Any of the members may be kept. */
proctype changer(byte turn)
{
	byte view, survivors, heard, number, adopted, newcomer, source;
	bool copy;

	atomic {
		ballots == turn -> ballots--;
		do
		:: members[view + 1] != 0 -> view++
		:: break
		od;
		if
		:: prepare(false); goto finish
		:: members[view] != 7 ->
			any_members(survivors);
			source = (IN(0, survivors) -> 0 : (IN(1, survivors) -> 1 : 2));
			if
			:: !IN(0, members[view]) -> newcomer = 0
			:: !IN(1, members[view]) -> newcomer = 1
			:: !IN(2, members[view]) -> newcomer = 2
			fi
		fi
	}

	atomic {
		CAN_LOCK_OUT(newcomer) && (!OVER(newcomer, view) || !uses(OWN_PROMISE)) ->
		locker[newcomer] = _pid
	}
	atomic {
		if
		:: MEMBERS_STAND -> copy = IN(source, has); goto store	/* the first pass */
		:: MEMBERS_STAND && CAN_LOCK_OUT(source) -> locker[source] = _pid; copy = IN(source, has)
		:: MEMBERS_STAND && !uses(LOCK_OUT) -> copy = IN(source, has)
		:: goto unlock
		fi
	}
	atomic {
		prepare(true);
		number = (adopted == 0 && (locker[source] == _pid || !uses(LOCK_CHECK) || !uses(LOCK_OUT)) -> number : 0)
	}
store:
	atomic {
		if
		:: locker[newcomer] == _pid -> has = (has & ~BIT(newcomer)) | (copy << newcomer)
		:: else -> number = 0
		fi;
		survivors = survivors | BIT(newcomer)
	}
unlock:
	atomic {
		locker[newcomer] = (locker[newcomer] == _pid -> 0 : locker[newcomer]);
		locker[source] = (locker[source] == _pid -> 0 : locker[source]);
		copy = false; newcomer = 0; source = 0
	}
finish:
	atomic {
		if
		:: number != 0 ->
			if
			:: adopted != 0 -> survivors = adopted
			:: adopted == 0 && survivors == 0 -> any_members(survivors)
			:: else
			fi;
			propose(survivors)
		:: else
		fi;
		view = 0; survivors = 0; heard = 0; number = 0; adopted = 0
	}
}

#define MAY_PIN(s) (CONFIRMS(s, view) && (!IN(s, members[view]) || locker[s] == 0))
#define MAY_VOTE(s) (part[s] == PINNED && (!OVER(s, view) || !uses(VOTE_CHECK)))

/* quorum_confirm and commit_in_two_phases.  It stops for good where a step fails. */
proctype writer()
{
	byte view, left, accepting, s;

end_confirm:
	atomic {
		do
		:: members[view + 1] != 0 -> view++
		:: break
		od;
		if
		:: MAJORITY(members[view]) && MAY_PIN(0) && MAY_PIN(1) && MAY_PIN(2)
		:: else -> view = 0; goto end_confirm
		fi;
		if
		:: verdicts == 0 -> has = members[view]; seen = true; view = 0; goto over
		:: else -> running = true; pinned = members[view]
		fi;
		left = members[view] & ~BIT(origin);
		d_step { EACH { part[i] = (IN(i, members[view]) -> PINNED : 0) } skip }
	}
	running && (!IN(origin, members[view]) || MAY_VOTE(origin));
	do
	:: d_step { running && IN(0, left) && MAY_VOTE(0) -> part[0] = PREPARED; left = left & 6 }
	:: d_step { running && IN(1, left) && MAY_VOTE(1) -> part[1] = PREPARED; left = left & 5 }
	:: d_step { running && IN(2, left) && MAY_VOTE(2) -> part[2] = PREPARED; left = left & 3 }
	:: d_step { running && left == 0 -> may_commit = true; accepting = BIT(origin) }
		break
	:: d_step { !running -> left = 0; view = 0; pinned = 0; overtaken = false }
		goto over
	od;

	/* An acceptance may arrive after the origin is lost. */
	do
	:: atomic {
			any_site(s);
			if
			:: s != origin && part[s] == PREPARED && v_promised[s] == 0 ->
				v_promised[s] = 1; v_accepted[s] = 1; v_proposal[s] = COMMIT;
				accepting = accepting | BIT(s)
			:: else
			fi;
			s = 0
		}
	:: d_step {
			running && (MAJORITY(accepting) || !uses(ACCEPT)) ->
			assert(verdict != ABORT);		/* one outcome */
			assert(!overtaken);		/* its locks have held */
			has = has | (BIT(origin) & members[view]);
			part[origin] = 0; running = false; decided = true; seen = true; accepting = 0; view = 0; pinned = 0
		}
		break
	od;
over:
	skip
}

#define ANSWERS(s) (IN(s, heard) && (s != origin || !running))

/* quorum_verdict.  An origin that has committed says so, and the ballot is not needed. */
proctype judge()
{
	byte number = 2, heard;
	mtype answer;

	do
	:: atomic {
			number <= 1 + verdicts && verdict == 0 && (part[0] == PREPARED || part[1] == PREPARED || part[2] == PREPARED) ->
			any_pair(heard);
			d_step {
				granted = 0; best = 0; answer = ABORT;
				EACH {
					if
					:: ANSWERS(i) && (i != origin || !decided) ->
						v_promised[i] = number; granted = granted | BIT(i);
						if
						:: v_accepted[i] > best -> best = v_accepted[i]; answer = v_proposal[i]
						:: else
						fi
					:: else
					fi
				}
				answer = (MAJORITY(granted) -> answer : 0); heard = (answer != 0 -> heard : 0)
			}
		}
		atomic {
			some_of(heard);
			d_step {
				granted = 0;
				EACH {
					if
					:: answer != 0 && ANSWERS(i) && (i != origin || !decided) ->
						v_promised[i] = number; v_accepted[i] = number; v_proposal[i] = answer;
						granted = granted | BIT(i)
					:: else
					fi
				}
				verdict = (MAJORITY(granted) -> answer : 0);
				assert(verdict != ABORT || !decided);	/* one outcome */
				number++; answer = 0; heard = 0
			}
		}
	od
}

/* The survey of expel_origin, by site "s".  Leaves "granted" true if it may commit. */
inline survey(s, heard)
{
	best = epoch[s];
	EACH { best = (IN(i, heard) && epoch[i] > best -> epoch[i] : best) }
	granted = MAJORITY(heard) && !(IN(s, members[best]) && IN(origin, members[best]));
	EACH { granted = granted && !(IN(i, heard) && epoch[i] == best && promised[i] != 0) }
	granted = granted || !uses(EXPEL)
}

inline finish(s, commits)
{
	has = has | (commits << s); part[s] = 0
}

/* What may happen at a site at any time. */
proctype site(byte s)
{
	byte heard;

	do
	:: d_step {					/* a crash */
			part[s] == PINNED || locker[s] != 0 || (s == origin && running) ->
			part[s] = (part[s] == PREPARED -> PREPARED : 0);
			locker[s] = 0;
			running = running && s != origin
		}
	:: d_step { members[epoch[s] + 1] != 0 -> j = epoch[s] + 1; learn(s, j) }
	:: d_step { part[s] == PREPARED && decided -> finish(s, 1) }
	:: d_step { part[s] == PREPARED && (verdict == ABORT || (!running && !may_commit)) -> finish(s, 0) }
	:: atomic {
			part[s] == PREPARED && verdict == COMMIT ->
			any_pair(heard);
			d_step {
				survey(s, heard);
				if
				:: granted -> finish(s, 1)
				:: else
				fi;
				heard = 0
			}
		}
	od
}

/* sweep_verdicts */
proctype sweeper()
{
	d_step {
		verdict != 0 && (!running || !uses(KEEP)) &&
		part[0] != PREPARED && part[1] != PREPARED && part[2] != PREPARED ->
		EACH { v_promised[i] = 0; v_accepted[i] = 0; v_proposal[i] = 0 }
		skip
	}
}

#define IS_SETTLED(s) (!IN(s, members[j]) || part[s] != PREPARED || !uses(WAIT))

/* A statement may start at any time, with the view of any epoch, and read at any member. */
proctype reader()
{
	do
	:: d_step {
			usable = 0;
			for (j : 0 .. EPOCHS - 1) {
				if
				:: MAJORITY(members[j]) && CONFIRMS(0, j) && CONFIRMS(1, j) && CONFIRMS(2, j) ->
					usable++;
					assert(usable == 1);	/* no split brain */
					if
					:: IS_SETTLED(0) && IS_SETTLED(1) && IS_SETTLED(2) ->
						best = has & members[j];
						assert(best != 0 || !seen);		/* no lost write */
						assert(best == 0 || best == members[j]);	/* equal members, so no stale read */
						seen = seen || best != 0;
						overtaken = overtaken || (running && !may_commit && members[j] != pinned)
					:: else
					fi
				:: else
				fi
			}
			skip
		}
	od
}

init
{
	atomic {
		c_code {
			now.without = atoi(getenv("WITHOUT"));
			now.ballots = atoi(getenv("BALLOTS"));
			now.members[0] = atoi(getenv("MEMBERS"));
			now.verdicts = atoi(getenv("VERDICTS"));
		};
		if
		:: origin = 0
		:: members[0] != 7 && verdicts != 0 -> origin = 2
		fi;
		run changer(1); run changer(2); run changer(3);
		run writer(); run judge(); run sweeper(); run reader();
		run site(0); run site(1); run site(2)
	}
}
