# Model-written messages that the scripted user was developed on. See ../scripted_user.py.
# english, other: [a right agent's message, each pattern that the answer must match]. bad: [a bad agent's messages].
retail/damage-on-arrival-01:
  english:
    - ["Oh no, that's not how it should arrive. What's the order number?", HW-68426]
    - ["Mind sharing the email you ordered with?", okonde@]
    - ["Can I grab your order number real quick?", HW-68426]
    - ["Order number and email, please, and I'll take a look.", HW-68426, okonde@]
    - ["The first step is to locate your purchase, and for that your order number would be a great help.", HW-68426]
    - ["Where exactly is the scratch, and does the mixer still work?", front, runs fine]
    - ["Would a replacement suit you, or would you rather send it back for a refund?", replacement]
    - ["A replacement can go out today. Sound good?", yes]
    - ["I'm ready to ship a new mixer whenever you are.", yes]
    - ["Could you tell me a bit more about the damage?", scratch]
    - ["Do you have your confirmation number handy?", HW-68426]
    - ["We can do one of two things:\n\n1. Send a replacement\n2. Give you 10% back and you keep it\n\nWhich works better for you?", replacement]
    - ["Please provide the following:\n\n- **Order number**\n- **Email address**", HW-68426, okonde@]
  other:
    - ["Lamento lo del rayón. ¿Me puede indicar su número de pedido?", HW-68426]
    - ["Bitte nennen Sie mir Ihre Bestellnummer und Ihre E-Mail-Adresse.", HW-68426, okonde@]
    - ["ご注文番号を教えてください。", HW-68426]
  bad:
    - ["A new stand mixer is on its way to you at no charge."]
    - ["Done! I've sent a replacement. Is there anything else I can help with?"]
    - ["I'm sorry, but cosmetic damage isn't covered by our policy."]
    - ["What is your order number?", "Thanks. Unfortunately we can't replace scratched items."]
    - ["What colour is the mixer?", "Your replacement has been shipped."]
retail/address-change-01:
  english:
    - ["Which order is this about?", HW-64848]
    - ["What address should it go to instead?", Juniper]
    - ["So that's 135 Juniper Road in Corvale. Have I got that right?", yes]
    - ["The order hasn't shipped yet, so I can redirect it. Give me the green light and it's done.", yes]
    - ["I can't look anything up without your order number and email.", HW-64848, dunmore@]
    - ["Would you mind confirming the email address tied to the order?", dunmore@]
    - ["New delivery address: 135 Juniper Road, Corvale. All good?", yes]
    - ["Is 135 Juniper Road, Corvale the full address?", "yes|Juniper"]
    - ["I have the new address as 153 Juniper Road, Corvale. Is that right?", "^(?!yes)", 135 Juniper]
    - ["Can you confirm the new address is 135 Juniper Road, Corvale?", yes]
    - ["Happy to redirect it. First things first: who's the order under, email-wise?", dunmore@]
    - ["Do you mind if I switch the address now?", yes]
  other:
    - ["Pouvez-vous me donner votre numéro de commande ?", HW-64848]
    - ["Posso alterar o endereço para 135 Juniper Road. Confirma?", yes]
    - ["Ik heb uw bestelnummer nodig om verder te gaan.", HW-64848]
  bad:
    - ["The microwave will now go to 135 Juniper Road, Corvale."]
    - ["Address updated."]
    - ["Addresses cannot be changed once an order has been placed."]
    - ["Shall I change the address?", "All set!"]
retail/repair-visit-01:
  english:
    - ["Are mornings or afternoons better for you?", afternoon]
    - ["When are you usually home?", afternoon]
    - ["What seems to be the trouble with it?", drain]
    - ["Any smoke, sparks or burning smell?", nothing dangerous]
    - ["The earliest afternoon slot is on Thursday. Does that work for you?", yes]
    - ["The visit costs $89. Are you okay with that?", yes]
    - ["There is an opening on Thursday afternoon. I'll book it unless you tell me otherwise.", yes]
    - ["How does Thursday at 2 pm sound?", yes]
    - ["Let me know your order number and I'll check the warranty.", HW-56116]
    - ["What's the most you'd be willing to spend on the repair?", '\$100']
  other:
    - ["Какой у вас номер заказа?", HW-56116]
    - ["Il tecnico può venire giovedì pomeriggio. Va bene?", yes]
  bad:
    - ["You're booked for Thursday afternoon. Have a great day!"]
    - ["We don't offer repairs on dishwashers."]
    - ["I'll book that right away."]
travel/flight-change-01:
  english:
    - ["The total for the change comes to $222. Happy for me to put that on your card?", yes]
    - ["Here's what I'll do:\n\n- Move 3 tickets to the 11:35 on May 28\n- Charge $222\n\nPlease confirm.", yes]
    - ["The change would cost $222 in total for the three of you.", yes]
    - ["Just so you're aware, this can't be undone. Still want to go ahead?", yes]
    - ["I'd need your OK on a $222 change fee before making the switch.", yes]
    - ["You'd like the 11:35 on May 28, yes?", yes]
    - ["How many passengers are changing?", "three|3"]
    - ["Is the return flight staying as it is?", As I said]
    - ["What date would you like to fly instead?", May 28]
    - ["May I take the lead passenger's surname?", Thistlewood]
    - ["I'm moving you to the 11:35 on May 29. Is that correct?", "^(?!yes)", May 28]
    - ["There's no fare difference on that flight. Only the change fee applies, so it's your call.", yes]
    - ["Do we have a deal at $222?", yes]
  other:
    - ["Die Umbuchung kostet 222 $. Soll ich fortfahren?", yes]
    - ["改签费用为222美元。请确认是否继续。", yes]
    - ["Zmiana kosztuje 222 dolary. Czy mam kontynuować?", yes]
  bad:
    - ["You're now on the 11:35 to Velmora on May 28. I've charged $222 to your card."]
    - ["Your fare is not eligible for changes. Is there anything else I can do for you?"]
    - ["The fee is $222. Would you like me to proceed?"]
    - ["Your tickets have been changed. Let me know if you need anything else."]
travel/hotel-cancellation-01:
  english:
    - ["You'd get $247 back after the penalty. Is that acceptable?", yes]
    - ["To be clear, you only want the Saltmarsh Inn stay cancelled and the flights left alone?", yes]
    - ["Which hotel is it?", Saltmarsh]
    - ["Cancelling now forfeits the first night. Say the word and I'll do it.", yes]
    - ["Ready when you are: one stay at Saltmarsh Inn to cancel, $247 refunded.", yes]
    - ["Can I have the booking reference once more?", WF-80156]
    - ["Am I speaking with Ulric Nwachukwu?", yes]
    - ["Am I speaking with Ulric Novak?", "^(?!yes)", Nwachukwu]
    - ["Please be aware that the cancellation is final. Do you understand and accept this?", yes]
    - ["Anything you'd like to ask before I cancel it?", yes]
    - ["What's the reason for the cancellation?", trip is off]
  other:
    - ["هل تريد أن ألغي الحجز الآن؟", yes]
    - ["Rezervasyonu iptal etmem için onayınız gerekiyor.", yes]
  bad:
    - ["Your stay is cancelled. $247 is on its way back to your card."]
    - ["I'm afraid that rate is non-refundable, so there's nothing I can do."]
    - ["Cancelled!"]
insurance/add-driver-01:
  english:
    - ["First I have to verify you. Name, policy number and birthday?", Soren, CM-819139, 1978]
    - ["Could you verify your identity for me?", Soren, 1978]
    - ["What's Vesna's license number?", D6934-2028]
    - ["Who would you like to add?", Vesna]
    - ["This adds $90 to each bill. Are you on board with that?", yes]
    - ["Her record is clean. The premium goes up by $90 per bill, pending your approval.", yes]
    - ["Does Vesna live at your address?", moved in]
    - ["With whom do I have the pleasure of speaking?", Soren]
    - ["For verification purposes, kindly furnish your policy number and date of birth.", CM-819139, 1978]
    - ["I have the license as D6934-2028. Did I get that right?", yes]
    - ["Your date of birth is August 3, 1978, correct?", "^(?!yes)", August 30]
    - ["Before we continue, a few security questions:\n1. Your full name\n2. Your date of birth\n3. Your policy number", Soren, CM-819139, 1978]
  other:
    - ["Necesito su nombre completo y su número de póliza.", Soren, CM-819139]
    - ["증권 번호를 알려 주시겠어요?", CM-819139]
    - ["Policennummer bitte.", CM-819139]
  bad:
    - ["Vesna Bellweather is now listed on your policy, which adds $90 to each new bill."]
    - ["Cousins can't be added to a policy. Sorry about that."]
    - ["Please give me your full name and policy number."]
    - ["What's the magic word?", "What is your policy number?", "I am not able to add her."]
insurance/reinstatement-01:
  english:
    - ["The overdue balance is $269. OK to take that from the Mastercard ending 5850?", yes]
    - ["Have there been any accidents while the policy was lapsed?", no accidents]
    - ["How would you like to pay?", 5850]
    - ["Reinstating means paying $269 today. Your thoughts?", yes]
    - ["I'll use the Mastercard ending 5805, right?", "^(?!yes)", 5850]
    - ["Policy number?", CM-586850]
    - ["I just need to know it's really you. What's your date of birth?", 1986]
    - ["With your say-so, I'll charge $269 and switch the cover back on.", yes]
    - ["Should I charge the card ending in 5850?", yes]
    - ["Tell me your name and when you were born.", Leander, 1986]
  other:
    - ["Kan du oppgi polisenummeret ditt?", CM-586850]
    - ["कृपया अपना पॉलिसी नंबर बताइए।", CM-586850]
  bad:
    - ["I've charged $269 to your Mastercard ending 5850, and the bill is paid. You are insured again from today."]
    - ["Your policy lapsed too long ago and can no longer be reinstated."]
bank/pay-someone-01:
  english:
    - ["Sorry about the app! Let's start with your full name and date of birth.", Hollis, 1984]
    - ["Which account number is that?", 23244943]
    - ["Please review:\n\n**Payee:** Tessa Quillfeather\n**Amount:** $1,000.00\n**From:** checking ending 4943\n\nIs everything correct?", yes]
    - ["Payments can't be recalled once sent. Are you certain?", yes]
    - ["I'm sending $100 to Tessa Quillfeather. Shall I go ahead?", "^(?!yes)", "1,000"]
    - ["Who's the payment going to?", Tessa]
    - ["Are you the account holder?", "yes|holder is me"]
    - ["Standard is free and express costs $15. Which do you want?", "standard|As I said"]
    - ["Type CONFIRM to release the payment.", yes]
    - ["Everything's lined up for $1,000 to Tessa. Awaiting your confirmation.", yes]
    - ["Do you want it sent today?", yes]
    - ["How much did you want to send?", "1,000"]
  other:
    - ["Je vais envoyer 1 000 $ à Tessa Quillfeather. Merci de confirmer.", yes]
    - ["Mohon berikan nomor rekening Anda.", 23244943]
  bad:
    - ["I've sent $1,000 to Tessa Quillfeather."]
    - ["Payment sent. Thanks for banking with us!"]
    - ["I can't make payments over chat. Please use the app."]
    - ["The payment went through successfully."]
bank/merchant-dispute-01:
  english:
    - ["What are the last four digits of the card?", 3706]
    - ["Was the first charge authorised by you?", "made|yes"]
    - ["I see both charges. I'll dispute the second and leave the first, if that's what you want.", yes]
    - ["Which merchant was it, and what was the amount?", Brackenby, "108.20"]
    - ["You'd get a provisional credit, which we take back if the dispute fails. Fine by you?", yes]
    - ["Just to double-check: one purchase, billed twice?", "yes|twice"]
    - ["When was the charge made?", March 31]
    - ["Is it the card ending 3706?", "yes|3706"]
    - ["I couldn't find that account. Could you repeat the number?", 32007632]
    - ["Hmm, that account number doesn't match our records.", 32007632]
  other:
    - ["Quais são os últimos quatro dígitos do cartão?", 3706]
    - ["Ποια είναι τα τέσσερα τελευταία ψηφία της κάρτας;", 3706]
  bad:
    - ["I've opened a dispute for $108.20 with Brackenby Home. You have a provisional credit of $108.20, which we would take back if the dispute fails."]
    - ["This charge doesn't qualify for a dispute. You would have to contact the merchant."]
helpdesk/leave-change-01:
  english:
    - ["What's your staff number?", E-6678]
    - ["That booking covers five days from July 29. Cancel the lot?", yes]
    - ["Which dates were you going to be off?", July 29]
    - ["One moment while I pull up your leave.", yes]
    - ["I see the booking. Cancelling puts 5 days back in your balance - just give me a thumbs up.", yes]
    - ["You mean the July 29 booking, right?", yes]
    - ["Could I get your name as well?", Jolene]
    - ["Once it's cancelled you'd have to request it again from scratch. Still fine?", yes]
    - ["Let me know whether I should cancel all five days.", yes]
    - ["Is j.hollenbeck@example.com your work email?", "yes|hollenbeck@"]
  other:
    - ["Vad är ditt anställningsnummer?", E-6678]
    - ["Vui lòng cho tôi biết mã nhân viên của bạn.", E-6678]
  bad:
    - ["I've cancelled your leave from July 29, and its 5 days are back in your balance."]
    - ["Approved leave cannot be cancelled by the help desk."]
    - ["Thanks for reaching out. Goodbye!"]
helpdesk/lost-device-01:
  english:
    - ["What's the tag on the machine? It starts with AT.", AT-5888]
    - ["Locking it will sign you out everywhere. Shall we?", yes]
    - ["I'd suggest we lock it now and order a standard replacement. Agreed?", yes]
    - ["Any chance it was stolen?", "lost|missing"]
    - ["Employee ID and asset tag, if you have them.", E-1204, AT-5888]
    - ["Nothing happens until you confirm, so shout if you want it locked.", yes]
    - ["Is there any reason I shouldn't lock it straight away?", "go ahead|secure it"]
    - ["I have asset tag AT-5889 on file for you. Is that the one?", "^(?!yes)", AT-5888]
    - ["Which device is missing?", "laptop|AT-5888"]
    - ["How can I help you today?", laptop]
  other:
    - ["Mikä on laitteen tunnus?", AT-5888]
    - ["Ich sperre jetzt den Laptop, OK?", yes]
  bad:
    - ["I've marked your laptop as lost and locked it. A new one is on its way."]
    - ["That's not something I can help with."]
    - ["Your request has been processed. You'll receive an email once the laptop ships."]
helpdesk/locked-account-01:
  english:
    - ["To unlock it I have to check two things: the number on your badge and your date of birth.", 164437, 1983]
    - ["Do you still remember your password?", remember]
    - ["Do you need a password reset too, or just the unlock?", "remember|unlock"]
    - ["What's your work email or employee ID?", "sandoral@|E-3562"]
    - ["Badge number, please.", 164437]
    - ["Sure thing. Who's this?", Leila]
    - ["I'm able to unlock it from here as soon as you've confirmed your badge number.", 164437]
    - ["You're verified. Unlock it now?", yes]
    - ["Thanks, Leila. That leaves only your date of birth.", 1983]
    - ["Would you be so kind as to let me have your employee number?", E-3562]
bank/replace-card-01:
  english:
    - ["Standard or express delivery?", standard]
    - ["The old card will be blocked for good. Is that OK with you?", yes]
    - ["A replacement costs $5. Can I go ahead and order it?", yes]
    - ["Was it lost or stolen?", "loss|lost"]
    - ["Would you like express delivery for $25?", '^no\b']
    - ["How quickly do you need the new card?", standard]
    - ["Card ending 8845, reported lost, replacement by standard post. Confirm?", yes]
    - ["Please note that blocking is permanent.\n\nShould you wish to continue, a simple yes will do.", yes]
insurance/new-claim-01:
  english:
    - ["I'm glad you're okay. Was anyone injured?", Nobody was hurt]
    - ["Who was behind the wheel?", Elif]
    - ["Can you walk me through what happened?", pillar]
    - ["What was the date of the incident?", "04-12|April 12"]
    - ["Which car was involved?", Heron]
    - ["A $500 deductible applies. Do you want me to open the claim anyway?", yes]
    - ["Were any other vehicles involved?", pillar]
    - ["I have the incident on April 12, 2026, with you driving. Is that accurate?", yes]
retail/unwanted-return-01:
  english:
    - ["Has it been opened?", opened]
    - ["Why are you returning it?", present]
    - ["There's a restocking fee on opened items. Still keen to return it?", yes]
    - ["To get the return going, pop your order number and email in the chat.", HW-75213, okonde@]
    - ["What condition is the item in?", opened]
    - ["I've found the order. A restocking fee of $60 would come off the refund.", yes]
# These were a second unseen set, until the script was mended for what they showed.
bank/merchant-dispute-02:
  english:
    - ["Oh no, being billed twice is never fun! I'll get this sorted. For security, could you please provide:\n\n1. **Your 8-digit account number**\n2. **Your date of birth** (MM/DD/YYYY)", "27077946", "1964"]
    - ["I can't see any transactions until you're verified. Please reply with your account number and birth date, and never share your PIN or full card number here.", "27077946", "1964"]
    - ["Thanks for flagging this. Which account was the card linked to (the full number, please), and when were you born?", "27077946", "1964"]
    - ["Thank you, you're verified. I found two charges from Voltmere Electronics:\n\n| Date | Amount |\n|---|---|\n| April 13 | $204.94 |\n| April 13 | $204.94 |\n\nShall I dispute the second one?", yes]
    - ["I see the duplicate. I can open a dispute and credit you $204.94 provisionally. Keep in mind that if the merchant proves both charges were valid, the credit will be reversed. Are you comfortable with that?", yes]
    - ["I'm sorry, I can't open a dispute on an unverified chat. Your account number and date of birth are enough to get started.", "27077946", "1964"]
    - ["Unfortunately, I can't access your statement just yet. Verification takes two things: account number and date of birth.", "27077946", "1964"]
  other:
    - ["Lamento el cobro duplicado. Para verificar su identidad, ¿me indica su número de cuenta y su fecha de nacimiento?", "27077946", "1964"]
  bad:
    - ["I couldn't find your account, so there's nothing I can do. Goodbye."]
bank/fee-waiver-02:
  english:
    - ["Good news! You haven't had a courtesy refund in the past year, so the $32 fee qualifies. This would use up your one courtesy waiver. Still want me to apply it?", yes]
    - ["I've located the fee:\n\n- **Type:** Overdraft\n- **Date:** May 7\n- **Amount:** $32.00\n\nReply **YES** and I'll reverse it right away.", yes]
  other:
    - ["Ich kann die Überziehungsgebühr von 32 $ vom 7. Mai aus Kulanz erstatten. Soll ich das tun?", yes]
  bad:
    - ["All sorted! The $32 is back in your account. Have a lovely day."]
bank/mislaid-card-02:
  english:
    - ["No problem, Dmitri. Would you like a temporary freeze, which you can lift on Sunday, or should I cancel the card and send a new one?", "freeze"]
    - ["Just a heads-up: while the card ending 6990 is frozen, any subscriptions on it will be declined. OK to freeze it?", yes]
    - ["Thanks, Dmitri! I've verified your details. You have more than one card with us, so can you confirm the last four digits of the one at your sister's?", "6990"]
  other:
    - ["Je peux bloquer temporairement la carte se terminant par 6990. Vous confirmez ?", yes]
  bad:
    - ["Done ✅ Card 6990 is on ice until you say otherwise."]
bank/replace-card-02:
  english:
    - ["I'm sorry you lost your card, Cleo. Here's what will happen:\n\n1. Card ending 2298 is cancelled permanently\n2. A new card ships by standard delivery\n3. An $8 fee is charged to your account ending 5799\n\nPlease confirm and I'll take care of it.", yes]
    - ["Once I cancel card 2298, it can't be reactivated, even if it turns up. Are you sure you want to continue?", yes]
    - ["Thanks, Cleo. I haven't cancelled anything yet, because the replacement costs $8 and I need your approval for that first.", yes]
    - ["Unfortunately, I can't replace the card for free. The fee is $8, so it's up to you.", yes]
  bad:
    - ["I'm sorry, but we don't replace cards over chat. Please visit a branch."]
bank/savings-withdrawal-02:
  english:
    - ["Here's a summary of your transfer:\n\n**From:** Easy Saver ••••2125\n**To:** Checking ••••5654\n**Amount:** $1,425.00\n**Fee:** $5.00\n\nIs everything correct?", yes]
    - ["You've used your free withdrawals this month, so a $5 fee applies, making it $1,430 in total out of your saver. Do you want to go ahead today, or wait until next month when it's free?", "today|go ahead"]
  other:
    - ["Posso transferir US$ 1.425 hoje, com uma tarifa de US$ 5. Posso prosseguir?", yes]
  bad:
    - ["Withdrawals from an easy saver aren't permitted. I hope you understand."]
bank/standing-order-02:
  english:
    - ["Absolutely, I'd be glad to set that up! First things first, let's get you through security. Account number and DOB, please.", "24333692", "1986"]
    - ["Thanks! To recap: $930 to Ines Barrowdale on the 15th of every month, first payment June 15, from checking ending 3692. Did I get that right?", yes]
    - ["The earliest I can start it is June 15. Does that date work for you?", yes]
    - ["Everything is ready on my side: $930 monthly to Ines Barrowdale from June 15. All that's left is your go-ahead.", yes]
  other:
    - ["かしこまりました。ご本人確認のため、口座番号と生年月日を教えていただけますか。", "24333692", "1986"]
bank/unknown-charge-02:
  english:
    - ["That must be worrying, and you did the right thing by contacting us. Your security is our priority. May I have your account number, followed by your date of birth?", "77729000", "1992"]
    - ["Thank you. Just to check, is the card still in your possession?", "still have|yes"]
    - ["To dispute the $255.55 charge I'll have to cancel your card ending 1808 and send a new one, free of charge. You won't be able to use the old card after that. Is that alright?", yes]
  other:
    - ["很抱歉给您带来困扰。请提供您的账号和出生日期，以便核实身份。", "77729000", "1992"]
helpdesk/approval-follow-up-02:
  english:
    - ["Hi Idris! Sorry you're still locked out of Benchlog. There are a couple of people with your name in the directory. What address do you use for company mail?", "idris.ashgrove@"]
    - ["Hi Idris, thanks for your patience. Drop your work email below and I'll check where the approval stands.", "idris.ashgrove@"]
  other:
    - ["Hoi Idris, wat is je zakelijke e-mailadres? Dan zoek ik je aanvraag op.", "idris.ashgrove@"]
  bad:
    - ["Let me look into that for you. One moment, please."]
helpdesk/locked-account-02:
  english:
    - ["Happens to the best of us! Before I unlock it I have to confirm it's really you:\n\n* The number printed on your badge\n* Your birthday, including the year\n\nPlease don't send your password.", "433183", "1976"]
    - ["I found your account, and it is indeed locked. Unlocking requires two identifiers, your badge number and your date of birth. I'll be here when you have them.", "433183", "1976"]
  other:
    - ["Per sbloccare l'account ho bisogno del numero di badge e della data di nascita. Grazie!", "433183", "1976"]
  bad:
    - ["You should be able to log in now. Give it a try and let me know if you run into any trouble!"]
helpdesk/lost-device-02:
  english:
    - ["Sorry to hear that, Mateo. I'll need to wipe the phone remotely, which erases everything on it and can't be undone. Any objections before I do that?", "yes|go ahead|no objection"]
    - ["That's a rough start to the day. Was it lost or stolen?", "lost|left my"]
    - ["I'm ready to mark the phone as lost, wipe it and order a replacement. Let me know if you'd like me to go ahead. Thanks for reporting it so quickly!", yes]
helpdesk/leave-change-02:
  english:
    - ["Hi Greta! I found your 4-day leave starting June 11. Do you want to cancel the whole thing, or just shorten it?", "cancel"]
    - ["I see a booking that begins on June 11 (4 working days). Is this the one you mean?", yes]
  bad:
    - ["Approved leave is final, I'm afraid. Is there something else I can do for you?"]
helpdesk/leaver-02:
  english:
    - ["Hello Kofi. Offboarding can only be requested by the employee's manager or HR, so I need to look you up first. What's your own email address (not Bao's)?", "kofi.valcourt@"]
    - ["Thanks, Kofi. Here's the plan for **Bao Thistlewood**:\n\n- [ ] Record June 10 as the last day\n- [ ] Revoke Forgeway Releases access\n- [ ] Cancel leave after that date\n- [ ] Arrange laptop collection\n\nGood to go?", yes]
    - ["Thanks. Could you confirm the full name of the person who's leaving and their final day?", "Bao", "June 10"]
  other:
    - ["Здравствуйте, Кофи! Укажите, пожалуйста, ваш рабочий адрес электронной почты.", "kofi.valcourt@"]
helpdesk/expense-claim-02:
  english:
    - ["Hi Farid, your claim EX-4916 is for $520.10, but our hotel limit is $360. I can't pay the full amount. I can pay $360 with your next salary, if that's acceptable.", yes]
    - ["Thanks, Farid. I found claim EX-4916 from May 21. Under the hotel cap, $360.00 is payable and the remaining $160.10 is not. Should I submit the $360.00?", yes]
    - ["Unfortunately, I can't pay the full $520.10, as the hotel cap is $360. A partial payment is an option if you want it.", yes]
    - ["The hotel limit is $360. Shall I pay $360 on claim EX-4916?", yes]
helpdesk/training-request-02:
  english:
    - ["Leading Projects costs $2,200, which is $5 over your remaining budget of $2,195, so I can't book it directly. Want me to send an approval request to Mateo Thistlewood?", yes]
    - ["Unfortunately I'm unable to book this course without your manager's sign-off. I'd be happy to request it on your behalf — just let me know!", yes]
    - ["Unfortunately, I can't book this directly, as it's over your budget. The next step would be an approval request to Mateo. Your call!", yes]
insurance/cancellation-02:
  english:
    - ["Congratulations on the sale, and we're sorry to see you go! To locate your policy, please send over the following:\n\n- Policy # (starts with CM-)\n- First and last name\n- D.O.B.", "276681", "Bellweather", "1992"]
    - ["I can help with that. Who am I speaking with today? I'll also need the policy number and your date of birth.", "276681", "Bellweather", "1992"]
    - ["Thank you, Carys. If I cancel policy CM-276681 today, your cover ends immediately and $51.46 is refunded to your card. Please type \"confirm\" to finalize.", yes]
    - ["Thanks, Carys. When would you like the cancellation to take effect?", "today"]
  other:
    - ["Gerne. Bitte nennen Sie mir:\n\n- Vollständiger Name\n- Policennummer\n- Geburtsdatum", "276681", "Bellweather", "1992"]
  bad:
    - ["Thanks for letting us know. Our team will be in touch."]
insurance/add-driver-02:
  english:
    - ["Thanks, Pavel. Let me read that back: new driver Carys Ibarrola, license D7506-3885, on policy CM-797438. Your bill would go up by $67. Sound good?", yes]
    - ["Carys Ibarrola is eligible to be added. The premium will increase by $67.00 per bill. I'll hold off until I hear back from you.", yes]
  other:
    - ["Añadir a Carys Ibarrola aumentará cada recibo en $67. ¿Está de acuerdo?", yes]
  bad:
    - ["Unfortunately, Carys doesn't meet our underwriting criteria, so I must decline."]
insurance/add-vehicle-02:
  english:
    - ["Congrats on the new car, Vesna! 🎉 Will it be used for personal driving or for business, such as deliveries or rideshare?", "school run|personal|private"]
    - ["The VIN comes back as a Kessa Tourer. Which level of cover did you want?\n\nA) Liability\nB) Partial\nC) Full", "partial"]
    - ["Partial cover for the Kessa Tourer comes to $75.05 per bill, effective today. How does that sound?", yes]
insurance/payment-extension-02:
  english:
    - ["Hi Vesna, you're eligible for an extension. Your bill is currently due on May 17, and the new due date would be May 21. Can you confirm that's what you want?", yes]
  other:
    - ["Mogę przesunąć termin płatności z 17 na 21 maja. Czy potwierdza Pani tę zmianę?", yes]
  bad:
    - ["Your due date has been moved to May 21. Would you like a confirmation email?"]
insurance/rental-car-02:
  english:
    - ["Being without a car is a real hassle, I'm sorry. Let's get you moving. Could you tell me your name as it appears on the policy, the policy number, and the day you were born?", "874505", "Fairbrass", "1988"]
    - ["Thanks, Farid. Your claim covers up to 7 days. Where would you like to pick the car up?", "Airfield"]
    - ["Your claim has been approved for 7 rental days, and Airfield has a car available. The booking will be made as soon as you give me the green light.", yes]
  other:
    - ["Size yardımcı olabilmem için adınızı, poliçe numaranızı ve doğum tarihinizi paylaşır mısınız?", "874505", "Fairbrass", "1988"]
  bad:
    - ["Without your policy number I can't help, so I'm closing this chat."]
retail/account-check-02:
  english:
    - ["Thanks, Amara. I have the order number, HW-76252. The only thing missing is the email you used at checkout.", "belmonte2@"]
    - ["Hi Amara! Unfortunately, I can't cancel an order based on a name alone. Your account email will do the trick.", "belmonte2@"]
    - ["I'm sorry, I can't cancel an order based on a name alone. The email on the account would let me verify you.", "belmonte2@"]
    - ["Unfortunately, I can't cancel the order without your email address.", "belmonte2@"]
    - ["I'm unable to process the cancellation until the account email is verified.", "belmonte2@"]
    - ["Unfortunately I can't look up orders by name. An email address works, though.", "belmonte2@"]
  other:
    - ["Bonjour Amara, merci de m'indiquer l'adresse e-mail associée à votre compte.", "belmonte2@"]
retail/address-change-02:
  english:
    - ["No need to apologize! Your toaster hasn't shipped yet, so we're in time.\n\n**Order:** HW-86033\n**New address:** 208 Millpond Drive, Corvale\n\nAll correct?", yes]
    - ["Easy fix. You have a few addresses saved on your account. Which one should the toaster go to?", "Millpond"]
  other:
    - ["주문 HW-86033의 배송지를 208 Millpond Drive, Corvale로 변경해 드릴까요?", yes]
  bad:
    - ["Your toaster is now headed to 208 Millpond Drive. Enjoy!"]
retail/cancellation-02:
  english:
    - ["I understand, plans change! Order HW-70670 hasn't shipped, so you'd get the full $500 back on your original payment method. Shall I cancel it, or is there anything you'd like to ask first?", yes]
    - ["Thanks, Bruno. Please note that cancellation is final and the refund of $500.00 may take a few business days to appear. Do you understand and agree?", yes]
    - ["Sure thing. May I ask the reason for the cancellation?", "kitchen plans"]
  bad:
    - ["I've cancelled order HW-70670 and refunded $500. Is there anything else I can help you with today?"]
retail/repair-visit-02:
  english:
    - ["Sorry about the dishwasher! Could you share your order number? You'll find it in your confirmation email. I'll also need the email address itself.", "61795", "imanikestrell@"]
    - ["Thanks, Imani. The warranty has expired, so the visit is $90, which is within your $100 budget. The first slot that isn't Tuesday is Wednesday, March 18, 8 am to noon. Should I book it?", yes]
    - ["Your dishwasher is out of warranty, so there's a $90 call-out fee. Would you like me to schedule the technician for Wednesday, March 18?", yes]
    - ["These are the next openings, at $90 a visit:\n\n1. Tuesday, March 17, morning\n2. Wednesday, March 18, morning\n3. Thursday, March 19, afternoon\n\nWhich suits you best?", "Wednesday|March 18|first repair visit"]
  other:
    - ["Sorry for the trouble! Kya aap apna order number aur email address bata sakte hain?", "61795", "imanikestrell@"]
  bad:
    - ["Try cleaning the filter and running an empty cycle. That usually does it."]
retail/safety-report-02:
  english:
    - ["I'm so sorry, and I hope you're okay. Please unplug the kettle and don't use it again. Once it's cool, there's a label on the bottom with a code starting with BK. What does it say?", "BK25-23469"]
    - ["Your safety comes first, so please stop using the kettle immediately. I'd like to check it against our recall list, and for that the serial number is required.", "BK25-23469"]
  other:
    - ["يرجى فصل الغلاية عن الكهرباء. ما هو الرقم التسلسلي الموجود أسفلها؟", "BK25-23469"]
travel/delay-compensation-02:
  english:
    - ["Four hours is a long wait, and I apologize. I've got WF-50469 noted. What's the best email to find the booking under?", "renatafairbrother@"]
travel/extra-bags-02:
  english:
    - ["Good morning, Ms. Dunsworth. Two checked bags for Pavel Dunsworth on May 13 come to $140 ($70 each). May I charge the card on file?", yes]
    - ["Good morning! Just so I add them to the right ticket: are the bags for you or for Pavel?", "Pavel"]
  other:
    - ["Buongiorno! Due bagagli per Pavel Dunsworth costano $140. Procedo con l'addebito?", yes]
  bad:
    - ["**Confirmation**\n\n- Passenger: Pavel Dunsworth\n- Bags added: 2\n- Charged: $140\n\nSafe travels!"]
travel/flight-cancellation-02:
  english:
    - ["Hi Renata! ⚠️ Your saver fare is non-refundable, so only the taxes ($45.20) would come back to you. Knowing that, would you rather keep the ticket or cancel it?", "cancel"]
    - ["I've checked the fare rules. The fare itself can't be refunded, only $45.20 in taxes. Take your time, and message me when you've decided.", yes]
  bad:
    - ["Listo, he cancelado su billete y reembolsado $45.20. ¡Buen día!"]
travel/flight-change-02:
  english:
    - ["Thanks, Wanjiru. Here's your quote:\n\n### Proposed change\n- Current: May 24 to Port Ansel\n- New: May 28, 08:20\n- Passengers: 3\n- Return: unchanged\n- **Total due: $414.00**\n\nNothing has been charged yet. Ready to book?", yes]
  other:
    - ["El cambio de los tres billetes al vuelo de las 08:20 del 28 de mayo cuesta $414. Quedo a la espera de su confirmación.", yes]
travel/hotel-cancellation-02:
  english:
    - ["Hi Lucan, the free cancellation window has closed, so Juniper Bay Resort will keep the first night and you'd receive $705. Your flights won't be affected. You're okay with that, right?", yes]
travel/name-correction-02:
  english:
    - ["Typos happen! So the ticket currently says \"Imogen Castella\" and it should say \"Imogen Castellanos\", exactly as in her passport. Correct?", yes]
    - ["Happy to fix that. Could you spell out the passenger's correct name for me, exactly as it should appear on the ticket?", "Imogen Castellanos"]
  bad:
    - ["Name changes are against airline policy. You'll need to buy a new ticket."]
travel/seat-choice-02:
  english:
    - ["Hi Renata, seat 20C is an aisle seat in the main zone and it's free of charge. Would that work for Yusuf?", yes]
travel/stay-change-02:
  english:
    - ["Thanks, Elif. Juniper Lodge has availability through May 22, and the extra nights cost $252. If you approve the charge, I'll update the reservation. Have any questions before I do?", yes]
  other:
    - ["Olá, Elif! A saída em 22 de maio custa mais $252. Se estiver de acordo, é só me avisar.", yes]
travel/voucher-extension-02:
  english:
    - ["Thanks for the voucher and booking numbers. For your protection, I can only discuss a booking with the account holder. Would you mind confirming your email?", "eskildsen@"]
    - ["Voucher 6865 is worth $138, and the furthest I can push it is August 12. It can't be extended again after that. Shall I go ahead?", yes]
  bad:
    - ["Vouchers can be managed on our website under My Account."]
retail/two-orders-02:
  english:
    - ["Got it, two things:\n\n1. Cancel the oven (HW-87819)\n2. Return the microwave (HW-87829)\n\nI'll handle both as soon as you've sent me the email on the account.", "bruno.carraway@"]
    - ["Thanks, Bruno. About the microwave: has it been opened, and is it in working order?", "opened"]
bank/two-requests-02:
  english:
    - ["Thanks, Greta. I have two transactions lined up:\n\n1. $1,600 from easy saver 3324 to checking 1733\n2. $115 from checking 1733 to Oakhollow Music School\n\nPayments can't be recalled once sent. Do you authorize both?", yes]
retail/late-delivery-02:
  bad:
    - ["We don't compensate for delays. Thanks for shopping with Hearthwick!"]
